//! Which API keys belong to the same CFA. A key that was never renewed is a CFA of its own.

use std::collections::HashMap;

#[derive(Default)]
pub struct Keys {
    /// Maps each renewed key to its CFA's first key, which identifies the CFA.
    first_keys: HashMap<String, String>,
}

impl Keys {
    pub fn renew(&mut self, old_key: &str, new_key: &str) {
        let (first, merged) = (self.first_key(old_key).to_owned(), self.first_key(new_key).to_owned());
        // The new key may have been renewed already. Its whole CFA then joins that of the old key.
        for key in self.first_keys.values_mut().filter(|key| **key == merged) {
            key.clone_from(&first);
        }
        self.first_keys.insert(merged, first);
    }

    pub fn same_cfa(&self, key: &str, other: &str) -> bool {
        key == other || self.first_key(key) == self.first_key(other)
    }

    fn first_key<'a>(&'a self, key: &'a str) -> &'a str {
        self.first_keys.get(key).map_or(key, String::as_str)
    }
}
