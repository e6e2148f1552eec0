//! The lines and values of `rabbitmq.conf`.

use lebre::config::syntax::{self, Statement};
use lebre::config::values;

pub fn run(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let parsed = syntax::parse(&text);
    if !text.contains('\r') {
        assert_eq!(syntax::parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), parsed);
    }
    for (_, statement) in parsed.unwrap_or_default() {
        let (Statement::Setting { value, .. } | Statement::Include(value)) = statement;
        let _ =
            (values::amount(&value), values::size(0..=u32::MAX)(&value), values::address(&value));
        let _ = (values::name(&value), values::password(&value), lebre_cluster::parse_peer(&value));
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let files =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../conformance/samples/conf"))
            .unwrap();
    let mut seeds: Vec<_> =
        files.map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
    seeds.push(b"a = '''x\ny'''\ninclude b\nc = n=[::1]:1".into());
    seeds.sort();
    seeds
}
