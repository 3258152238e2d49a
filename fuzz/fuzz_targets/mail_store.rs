//! The mail targets' key store, which is made once and kept, so that a corpus that is encrypted to it stays useful.

use std::path::Path;
use std::sync::LazyLock;

use sealane_mail::{KeySuite, NewUser, Store};

pub static STORE: LazyLock<Store> = LazyLock::new(|| {
    let folder = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/target/mail-store"));
    Store::open(folder).unwrap_or_else(|_| {
        let (store, mut user) = (Store::open_or_create(folder).unwrap(), NewUser::default());
        user.suite = KeySuite::Ecc;
        store.add_user(&"bob@b.example".parse().unwrap(), &user).unwrap();
        store
    })
});
