//! A shared least-recently-used cache with a budget.

use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

use lru::LruCache;

pub(crate) struct Cache<K, V> {
    budget: usize,
    state: Mutex<State<K, V>>,
}

struct State<K, V> {
    items: LruCache<K, (Arc<V>, usize)>,
    weight: usize,
}

impl<K: Hash + Eq + Copy, V> Cache<K, V> {
    pub fn new(budget: usize) -> Self {
        Cache { budget, state: Mutex::new(State { items: LruCache::unbounded(), weight: 0 }) }
    }

    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.items.get(key).map(|(value, _)| Arc::clone(value))
    }

    pub fn clear(&self) {
        self.retain(|_| false);
    }

    pub fn retain(&self, keep: impl Fn(K) -> bool) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let unwanted: Vec<K> = state.items.iter().map(|(&key, _)| key).filter(|&key| !keep(key)).collect();
        for key in unwanted {
            state.weight -= state.items.pop(&key).map_or(0, |(_, weight)| weight);
        }
    }

    pub fn insert(&self, key: K, value: V, weight: usize) -> Arc<V> {
        let value = Arc::new(value);
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.weight += weight;
        if let Some((_, replaced)) = state.items.put(key, (Arc::clone(&value), weight)) {
            state.weight -= replaced;
        }
        while state.weight > self.budget
            && let Some((_, (_, evicted))) = state.items.pop_lru()
        {
            state.weight -= evicted;
        }
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evicts_the_least_recently_used_by_weight() {
        let cache = Cache::new(10);
        cache.insert('a', 1, 4);
        cache.insert('b', 2, 4);
        cache.insert('b', 3, 4);
        assert!(cache.get(&'a').is_some());
        cache.insert('c', 4, 4);
        assert_eq!(['a', 'b', 'c'].map(|key| cache.get(&key).map(|value| *value)), [Some(1), None, Some(4)]);
    }
}
