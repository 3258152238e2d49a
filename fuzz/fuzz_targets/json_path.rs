//! JSON paths, and the splicing of fields. After a byte of options, the input is two paths and a document, one to a
//! line. An input without two line ends is a document for fixed paths.

#![no_main]

use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use libfuzzer_sys::fuzz_target;
use sealane::internal::json::{self, Path};
use sealane::internal::jwe::{Coverage, Dialect, Field, FieldType, Layout, Recipient};
use sealane::{Identity, KeyKind, KeyUse, PrivateKey, SecretKey};

const PATHS: [&str; 8] = ["$", "$.a", "$.b", "$.a.b", "$.b.a.b", "$[*]", "$[*].a", "$[*].b.a"];

static OWN: LazyLock<Identity> = LazyLock::new(|| {
    let key: Arc<dyn PrivateKey> = Arc::new(SecretKey::generate(KeyKind::X25519, KeyUse::Encrypt).unwrap());
    [key].into_iter().collect()
});

fuzz_target!(|input: &[u8]| {
    let [options, rest @ ..] = input else { return };
    let Ok(text) = str::from_utf8(rest) else { return };
    let (from, to, document) = match text.splitn(3, '\n').collect::<Vec<_>>()[..] {
        [from, to, document] => (from, to, document),
        _ => (PATHS[usize::from(options & 7)], PATHS[usize::from(options >> 3 & 7)], text),
    };
    let (Ok(from), Ok(to)) = (from.parse::<Path>(), to.parse::<Path>()) else { return };
    assert_eq!(from.to_string().parse(), Ok(from.clone()));
    let is_in_place = from == to;
    let Ok(field) = Field::new(from, to, FieldType::JSON, options & 64 != 0) else { return };
    let member = (options & 128 != 0).then(|| "b".into());
    let layout = Layout { dialect: Dialect::Standard, member, coverage: Coverage::Fields(vec![field]) };
    let open = |body: &[u8]| layout.open((body, None), &OWN, Ok(()), |_| Ok(())).map(|opened| opened.body);
    let _ = (layout.is_carried_by(document.as_bytes()), open(document.as_bytes()));

    let to = Recipient::new(Dialect::Standard, &OWN.public(), None, (None, None)).unwrap();
    let Ok(sealed) = layout.seal((document.as_bytes(), None), &to, None, &OWN, SystemTime::now()) else { return };
    if let Err(refusal) = json::parse(&sealed.body) {
        return assert_eq!(refusal.code(), sealane::Code::TooLarge, "splicing broke the JSON");
    }
    let opened = open(&sealed.body);
    if is_in_place {
        assert_eq!(opened.unwrap(), document.as_bytes());
    }
});
