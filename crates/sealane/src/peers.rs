use std::collections::HashMap;
use std::sync::Arc;

use crate::{KeyError, KeyId, KeyUse, PublicIdentity, PublicKey};

/// The senders that a receiver knows, under names that the receiver chose.
#[derive(Debug, Clone, Default)]
pub struct Peers {
    identities: HashMap<Arc<str>, PublicIdentity>,
    owners: HashMap<KeyId, Arc<str>>,
}

impl Peers {
    /// Adds keys to a name. One key under two names is an error, and so is a name that a header cannot carry.
    pub fn add(&mut self, name: &str, keys: &PublicIdentity) -> Result<(), KeyError> {
        check_name(name)?;
        for key in keys.keys() {
            if let Some(owner) = self.owners.get(&key.id()).filter(|owner| ***owner != *name) {
                return Err(KeyError::Invalid(format!("its key {} already belongs to the peer {owner}", key.id())));
            }
        }
        let name: Arc<str> = name.into();
        let identity = self.identities.entry(name.clone()).or_default();
        *identity = identity.keys().chain(keys.keys()).cloned().collect();
        self.owners.extend(keys.keys().map(|key| (key.id(), name.clone())));
        Ok(())
    }

    /// A peer's keys.
    pub fn keys_of(&self, name: &str) -> Option<&PublicIdentity> {
        self.identities.get(name)
    }

    /// The key with this id and its owner, if it is fit for the job.
    pub(crate) fn find(&self, id: KeyId, usage: KeyUse) -> Option<(Sender, &PublicKey)> {
        let name = self.owners.get(&id)?;
        Some((Sender { name: Some(name.clone()), key: Some(id) }, self.identities.get(name)?.find(id, usage)?))
    }

    /// Whether `sender` is still who these peers say it is. Anonymous senders are.
    pub fn recognises(&self, sender: &Sender) -> bool {
        match (&sender.name, sender.key) {
            (Some(name), Some(key)) => self.owners.get(&key) == Some(name),
            (Some(name), None) => self.identities.contains_key(name),
            (None, _) => true,
        }
    }
}

fn check_name(name: &str) -> Result<(), KeyError> {
    if name.is_empty() || name.len() > 255 || name != name.trim() || name.contains(char::is_control) {
        return Err(KeyError::Invalid(
            "a peer's name has 1 to 255 bytes, no control character and no space at either end".into(),
        ));
    }
    Ok(())
}

/// Who sent a message, as the receiver has established it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Sender {
    pub(crate) name: Option<Arc<str>>,
    pub(crate) key: Option<KeyId>,
}

impl Sender {
    /// The receiver's name for the peer; none for an anonymous sender.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The key that the sender proved to hold, where the profile has one.
    pub fn key(&self) -> Option<KeyId> {
        self.key
    }
}
