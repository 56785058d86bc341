use proptest::collection::vec;
use proptest::prelude::*;

use crate::program::{analyse, config, programs};

proptest! {
    #![proptest_config(config(20))]

    #[test]
    fn counts_are_those_of_the_events(events in programs(4, 4096, 20..100), cuts in vec(any::<usize>(), 0..6)) {
        let results = analyse(&["count"], &events, &cuts).results;
        let count = &results["count"];
        for (figures, modes) in [(count, &[false, true][..]), (&count["user"], &[false]), (&count["kernel"], &[true])] {
            let own = || events.iter().filter(|event| modes.contains(&event.0.is_kernel()));
            let accesses = |store| own().flat_map(|event| &event.1).filter(|access| access.store == store).count();
            prop_assert_eq!(&figures["instructions"], own().count());
            prop_assert_eq!(&figures["loads"], accesses(false));
            prop_assert_eq!(&figures["stores"], accesses(true));
        }
    }
}
