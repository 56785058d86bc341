//! `trace`: every instruction and memory access, compressed and seekable.
//!
//! Records are predicted from those before them, and only the corrections are stored, through zstd. Each interval
//! writes its own piece; the merge lists the pieces, and [`Trace`] reads them as one.

mod codec;
mod filter;
mod flow;
mod index;
mod piece;
mod predict;
mod record;
mod streams;
mod turns;

use std::sync::Arc;

use self::filter::Filter;
pub use self::index::Trace;
pub use self::record::{DataAccess, Record};
use crate::figures::grouped;
use crate::registry::Kind;
use crate::{Analysis, Error, Extras, Merge, Needs, Observer, Options, Place, Setting};

pub(crate) const KIND: Kind = Kind {
    name: "trace",
    help: "Every instruction and memory access, for `simuboost trace`\n  \
           privilege=all|user|kernel\n  \
           pc=A..B  only instructions at these addresses\n  \
           vaddr=A..B, paddr=A..B  only accesses to these addresses\n  \
           values=on|off  data values, where QEMU offers them\n  \
           chunk=16M  records between the points that a reader can seek to",
    repeatable: false,
    parse,
};

struct Request {
    filter: Filter,
    values: bool,
    chunk_records: u64,
}

fn parse(options: &mut Options) -> Result<Arc<dyn Analysis>, Error> {
    let filter = Filter::parse(options)?;
    let values = options.switch("values")?.unwrap_or(true);
    let chunk_records = options.count("chunk")?.unwrap_or(16_000_000);
    if !(1000..=piece::MOST_CHUNK_RECORDS).contains(&chunk_records) {
        return Err(options.refuse("chunk", format!("choose 1,000 to {} records", grouped(piece::MOST_CHUNK_RECORDS))));
    }
    Ok(Arc::new(Request { filter, values, chunk_records }))
}

impl Analysis for Request {
    fn needs(&self) -> Needs {
        Needs { accesses: true, physical: true, values: self.values, ..Needs::default() }
    }

    fn extras(&self) -> Extras {
        Extras { threads: true, ..Extras::default() }
    }

    fn observer(&self, place: Place, setting: Setting) -> Result<Box<dyn Observer>, Error> {
        Ok(Box::new(piece::PieceWriter::create(place, setting, self.filter.clone(), self.values, self.chunk_records)?))
    }

    fn merge(&self, place: Place) -> Result<Box<dyn Merge>, Error> {
        Ok(Box::new(index::Joiner::new(place)))
    }
}
