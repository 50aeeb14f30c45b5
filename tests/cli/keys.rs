//! Encrypted stores, and the ways in which people save a key.

use crate::support::*;
use base64::prelude::*;
use inqueue::EncryptionKey;
use tempfile::NamedTempFile;

fn encrypted(key: [u8; 32]) -> TempDir {
    let dir = tempdir().unwrap();
    let builder = Broker::builder().segment_size(1 << 14).encryption(EncryptionKey::new(key));
    builder.open(&dir).unwrap().queue("jobs").build().unwrap().send("secret").unwrap();
    dir
}

/// Returns a key file, and the option that names it.
fn key_file(contents: impl AsRef<[u8]>) -> (NamedTempFile, String) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    let option = format!("--key-file {}", file.path().display());
    (file, option)
}

#[test]
fn a_key_is_read_however_it_was_saved() {
    // The raw key starts and ends with white space, and its Base64 has `+` and `/`.
    let mut key = [0xfb; 32];
    (key[0], key[30], key[31]) = (b' ', b'\r', b'\n');
    let (dir, hex) = (encrypted(key), hex::encode(key));
    let texts = [
        hex.clone(),
        format!("0x{}", hex.to_uppercase()),
        format!("{}\n{}", &hex[..60], &hex[60..]),
        format!("\u{feff} {hex} "),
        BASE64_STANDARD.encode(key),
        format!("\"{}\"", BASE64_STANDARD.encode(key)),
        BASE64_URL_SAFE_NO_PAD.encode(key),
    ];
    let forms = texts.map(String::into_bytes).into_iter().chain([key.into()]);
    let saved = forms.flat_map(|it| ["", "\n", "\r\n"].map(|end| [&it, end.as_bytes()].concat()));
    let utf16 = format!("\u{feff}{hex}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for contents in saved.chain([utf16]) {
        let (_file, option) = key_file(contents);
        assert_eq!(run_json(&dir, &format!("peek jobs {option}"))[0]["body"], "secret");
    }
}

#[test]
fn a_file_that_holds_no_key_is_refused_without_being_shown() {
    let dir = encrypted([7; 32]);
    for contents in ["".into(), "hunter2\n".into(), "07".repeat(31), "07".repeat(1 << 20)] {
        let (_file, option) = key_file(&contents);
        let (code, _, error) = outcome(&mut command(&dir, &format!("list {option}")));
        assert!(code == 1 && error.contains("does not hold a key"), "{error}");
        assert!(!error.contains("hunter2") && !error.contains("07070707"));
    }
    assert_refused(&dir, "list --key-file missing.key", "cannot read the key file missing.key");
}

#[test]
fn a_missing_wrong_or_needless_key_is_named() {
    let (dir, (plain, _)) = (encrypted([7; 32]), sample());
    let (_file, wrong) = key_file([8; 32]);
    for line in EVERY_COMMAND {
        assert_refused(&dir, line, "give its key with --key-file");
        assert_refused(&dir, &format!("{line} {wrong}"), "the key does not work");
        assert_refused(&plain, &format!("{line} {wrong}"), "leave out --key-file");
    }
}

#[test]
fn an_encrypted_store_of_version_1_can_be_read_and_changed() {
    let (dir, (_file, key)) = (fixture("v1-encrypted"), key_file([1; 32]));
    assert_eq!(run_json(&dir, &format!("peek failed {key}"))[0]["body"], "dead");
    assert_eq!(run(&dir, &format!("purge failed --yes {key}")), "removed 1 message\n");
    assert_eq!(run_json(&dir, &format!("peek failed {key}")), json!([]));
    assert_eq!(run(&dir, &format!("verify {key}")), "the store is intact\n");
}

#[cfg(unix)]
#[test]
fn a_key_can_come_through_a_pipe() {
    use std::io::Write;
    let dir = encrypted([7; 32]);
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&[7; 32]).unwrap();
    drop(writer);
    let mut purge = command(&dir, "purge jobs --yes --key-file /dev/stdin");
    assert_eq!(outcome(purge.stdin(reader)).1, "removed 1 message\n");
}
