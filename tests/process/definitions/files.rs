//! Files as people save them, and as they get them wrong.

use lebre_conformance::samples::{VHOST_EXPORT, sample};
use serde_json::{Value, json};

use super::{Fresh, assert_holds, names, notice};

fn utf16(text: &str, bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes_of).collect()
}

#[test]
fn marks_line_ends_and_spacing_change_nothing() {
    let clean: Value = serde_json::from_slice(&sample(VHOST_EXPORT)).unwrap();
    let text = format!("{clean:#}").replace("unrouted", "não encaminhadas");
    let broker = Fresh::new();
    let result_of = |file: Vec<u8>| {
        broker.http.put_vhost("v");
        let answer = broker.http.request("POST", "definitions/v", file);
        assert_eq!(answer.status, 204, "{}", answer.body);
        let export = broker.http.read("definitions/v");
        broker.http.remove("vhosts/v");
        export
    };
    let expected = result_of(text.clone().into());
    assert!(names(&expected["queues"]).contains(&"não encaminhadas"));
    for file in [
        format!("\u{feff}{text}").into(),
        text.replace('\n', "\r\n").into(),
        text.replace('\n', "\r").into(),
        format!("\n\t {} \n\n", text.replace("\": ", "\"\t :\n").replace('\n', " \t\n")).into(),
        utf16(&text, u16::to_le_bytes),
        utf16(&text, u16::to_be_bytes),
    ] {
        assert_eq!(result_of(file), expected);
    }
}

#[test]
fn a_fault_in_the_file_is_placed() {
    let broker = Fresh::new();
    let cases: [(&[u8], &[&str]); 9] = [
        (
            b"{\r\n \"queues\": [\r\n  {\"name\": \"a\"},\r\n ]\r\n}",
            &["not_json", "line 4 column 2"],
        ),
        (b"{\"queues\": [", &["not_json", "line 1 column 12"]),
        (b"{\"vhosts\":\n[{\"name\": \"S\xe3o\"}]}", &["line 2 column 13", "not UTF-8"]),
        (b"{\"queues\": [],\n\"queues\": []}", &["duplicate field `queues`", "line 2"]),
        (b"[]", &["a JSON object"]),
        (b"{\n\"users\": {}}", &["'users' at line 2 column 10 must be a list"]),
        (b"{\"users\": [\n\"secret\"]}", &["'users' at line 2 column 1 is not an object"]),
        (b"{\"queues\": [\n{\"vhost\": \"/\"}]}", &["'queues' at line 2", "'name' is missing"]),
        (
            b"{\"queues\": [\n\n{\"name\": \"q\", \"vhost\": \"/\", \"durable\": 1}]}",
            &["queue 'q' in vhost '/' at line 3 column 1", "'durable' must be true or false"],
        ),
    ];
    for (file, parts) in cases {
        let reason = broker.refusal(file);
        assert_holds(&reason, parts);
        assert!(!reason.contains("secret"), "{reason}");
    }
}

#[test]
fn a_file_that_defines_nothing_is_said_to() {
    let broker = Fresh::new();
    for file in ["", "{}", r#"{"queues": null, "queue": [{"name": "q"}]}"#] {
        assert_holds(notice(&broker.import(file)), &["nothing was imported"]);
    }
}

#[test]
fn a_form_may_carry_the_file() {
    let broker = Fresh::new();
    let http = broker.http.clone().with_header("Content-Type", "multipart/form-data; boundary=b");
    let upload = |field: &str, end: &str| {
        let file = json!({"queues": [{"name": "uploaded", "vhost": "/"}]});
        let head = |name| format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n");
        let form = format!("{}x\r\n{}\u{feff}{file}{end}", head("other"), head(field));
        http.request("POST", "definitions", form)
    };
    assert_holds(&upload("fil", "\r\n--b--\r\n").body, &["no field named 'file'"]);
    assert_holds(&upload("file", "").body, &["the form is damaged"]);
    assert_eq!(broker.export()["queues"], json!([]));
    assert_eq!(upload("file", "\r\n--b--\r\n").status, 204);
    assert_eq!(names(&broker.export()["queues"]), ["uploaded"]);
}

#[test]
fn the_name_of_a_download_stays_a_name() {
    let broker = Fresh::new();
    let disposition = |path| broker.http.get(path).headers.remove("content-disposition");
    assert_eq!(disposition("definitions"), None);
    assert_eq!(
        disposition("definitions?download=a-1.json").unwrap(),
        "attachment; filename=a-1.json"
    );
    assert_eq!(
        disposition("definitions/%2F?download=%C3%A3%22%0D%0AX:y").unwrap(),
        "attachment; filename*=UTF-8''%C3%A3%22%0D%0AX%3Ay"
    );
}
