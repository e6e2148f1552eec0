use std::cell::Cell;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::*;

fn list(query: &str, rows: &[Value]) -> Answer<Value> {
    let describe = |row: &Value, out: &mut Fields<'_>| out.put_all(row);
    let page = Listing::parse(&Query::parse(query))?.select(BY_NAME, rows.to_vec(), describe)?;
    Ok(serde_json::from_slice(&page.pieces(describe).flatten().collect::<Vec<_>>()).unwrap())
}

fn named(names: &[&str]) -> Vec<Value> {
    names.iter().map(|name| json!({ "name": name })).collect()
}

#[test]
fn names_are_filtered_without_regard_to_case_and_only_in_pages() {
    let rows = named(&["Orders", "reorder", "jobs", "a.b"]);
    let items = |query| list(query, &rows).unwrap()["items"].clone();
    assert_eq!(items("page=1&name=ORDER"), json!(named(&["Orders", "reorder"])));
    assert_eq!(items("page=1&name=."), json!(named(&["a.b"])));
    assert_eq!(items("page=1&name=^(?!re).*ORDER&use_regex=true"), json!(named(&["Orders"])));
    assert_eq!(list("name=jobs", &rows).unwrap().as_array().unwrap().len(), 4);
}

#[test]
fn a_page_says_where_it_lies() {
    let rows = named(&["a1", "a2", "a3", "b"]);
    let expected = json!({
        "items": [{ "name": "a3" }], "page": 2, "page_size": 2, "page_count": 2,
        "item_count": 1, "filtered_count": 3, "total_count": 4,
    });
    assert_eq!(list("page=2&page_size=2&name=a", &rows), Ok(expected));
    assert_eq!(list("page=1&name=z", &rows).unwrap()["page_count"], 0);
    for query in ["page=0", "page=2", "page=x", "page=1&page_size=0", "page=1&page_size=501"] {
        assert!(list(query, &rows).is_err(), "{query}");
    }
    assert!(list(&format!("page={}", usize::MAX), &rows).is_err());
}

#[test]
fn columns_are_dotted_paths_through_objects_and_arrays() {
    let rows = [json!({ "name": "q", "a": { "b": 1, "c": 2 }, "list": [{ "d": 3, "e": 4 }] })];
    let row = |columns: &str| list(&format!("columns={columns}"), &rows).unwrap()[0].clone();
    assert_eq!(row("a.b,list.e,absent"), json!({ "a": { "b": 1 }, "list": [{ "e": 4 }] }));
    assert_eq!(row("a.b,a"), json!({ "a": { "b": 1, "c": 2 } }));
    assert_eq!(row("a,a.b"), row("a.b,a"));
    assert_eq!(row(""), rows[0]);
    assert!(list(&format!("columns={}", "a.".repeat(10_000)), &rows).is_err());
}

#[test]
fn a_field_is_built_only_for_sorting_or_for_the_page() {
    let built = Cell::new(0);
    let describe = |row: &u32, out: &mut Fields<'_>| {
        out.put("size", row);
        out.put_with("costly", || built.set(built.get() + 1));
    };
    let listing = Listing::parse(&Query::parse("page=3&page_size=10&sort=size")).unwrap();
    listing.select(BY_NAME, (0..1000).collect(), describe).unwrap().pieces(describe).for_each(drop);
    assert_eq!(built.get(), 10);
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn pages_are_slices_of_the_sorted_whole(
        rates in prop::collection::vec(prop::option::of(-3..12), 1..40),
        page_size in 1_usize..15,
        is_reversed: bool,
    ) {
        let row = |(index, rate): (usize, &Option<i32>)| match rate {
            Some(rate) => json!({ "name": format!("{index:02}"), "stats": { "rate": rate } }),
            None => json!({ "name": format!("{index:02}") }),
        };
        let rows: Vec<_> = rates.iter().enumerate().map(row).collect();
        let mut sorted = rows.clone();
        sorted.sort_by_key(|row| row["stats"]["rate"].as_i64().unwrap_or(0));
        if is_reversed {
            sorted.reverse();
        }
        for (page, expected) in (1..).zip(sorted.chunks(page_size)) {
            let query =
                format!("page={page}&page_size={page_size}&sort=stats.rate&sort_reverse={is_reversed}");
            prop_assert_eq!(&list(&query, &rows).unwrap()["items"], &json!(expected));
        }
    }
}
