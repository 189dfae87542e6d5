//! Hints, as keys and values.

/// Keys and their values, in the order in which the keys were first set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info(Vec<(Vec<u8>, Vec<u8>)>);

impl Info {
    /// The value of `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.iter().find(|entry| entry.0 == key.as_ref()).map(|entry| entry.1)
    }

    /// Gives `key` a value.
    pub fn set(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        match self.0.iter_mut().find(|entry| entry.0 == key.as_ref()) {
            Some(entry) => entry.1 = value.as_ref().into(),
            None => self.0.push((key.as_ref().into(), value.as_ref().into())),
        }
    }

    /// Takes out `key`, and says whether it was there.
    pub fn remove(&mut self, key: &[u8]) -> bool {
        self.0.extract_if(.., |entry| entry.0 == key).count() > 0
    }

    /// Every key with its value.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], &[u8])> {
        self.0.iter().map(|(key, value)| (&key[..], &value[..]))
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> Extend<(K, V)> for Info {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        entries.into_iter().for_each(|(key, value)| self.set(key, value));
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(K, V)> for Info {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut info = Self::default();
        info.extend(entries);
        info
    }
}
