//! Finding services, fitting them to tasks, and auctions.

use std::time::{Duration, Instant};

use lebre_workflow::{Event, Rule, Start, Terms, Type};
use serde_json::json;

use crate::fixture::{Fixture, echo, firings, process, reaches, soon, stuck};

const ONE_TASK: &str = "start = 't'\ntasks.t = {}";

impl Fixture {
    /// The ranking, with costs. The deadline is so long that an auction which waited for it would fail the test.
    async fn auction(&self, rule: Rule, is_open: bool) -> Vec<(String, f64)> {
        let terms = Terms { rule, is_open, deadline: Duration::from_hours(1) };
        let started =
            soon(self.client.start(&process(ONE_TASK), Start { terms, ..Start::default() }))
                .await
                .unwrap();
        let (_, history) = self.finish(started).await;
        let Event::Started { plan } = &history[0].event else { panic!("{history:?}") };
        assert_eq!(firings(&history, "t"), [&plan.rankings["t"][0].address.peer]);
        plan.rankings["t"].iter().map(|rank| (rank.address.peer.clone(), rank.cost)).collect()
    }

    async fn refusal(&self, text: &str) -> String {
        let start = Start::with_input(json!({"name": "ana"})).unwrap();
        self.client.start(&process(text), start).await.err().expect(text).to_string()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_auction_has_its_own_winner() {
    let fixture = Fixture::new();
    let (slow, running) = stuck("slow");
    let _cheap = fixture.peer("cheap", [echo("t").cost(5.0, 4.0), slow]).await;
    let _keen = fixture.peer("keen", [echo("t").cost(10.0, 1.0)]).await;
    let _bystander = fixture.peer("bystander", []).await;
    assert_eq!(
        fixture.auction(Rule::LowestCost, false).await,
        [("cheap".into(), 5.0), ("keen".into(), 10.0)]
    );

    let open = fixture.auction(Rule::LowestCost, true).await;
    assert!(
        open[0].0 == "keen" && (3.5..4.0).contains(&open[0].1) && open[1] == ("cheap".into(), 4.0),
        "{open:?}"
    );

    fixture.start("start = 'slow'\ntasks.slow = {}", json!({})).await;
    reaches(&running, 1).await;
    assert_eq!(fixture.auction(Rule::LeastLoad, false).await[0].0, "keen");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_that_does_not_bid_is_awaited_only_until_the_deadline() {
    let fixture = Fixture::new();
    let _peer = fixture.peer("a", [echo("t")]).await;
    let silent =
        lapin::Connection::connect(&fixture.embedded.url(), lapin::ConnectionProperties::default())
            .await
            .unwrap();
    let channel = silent.create_channel().await.unwrap();
    let options = lapin::options::BasicConsumeOptions::default();
    let _on_roll = channel
        .basic_consume("flow.roll".into(), "".into(), options, lapin::types::FieldTable::default())
        .await
        .unwrap();
    let terms = Terms { deadline: Duration::from_secs(1), ..Terms::default() };
    let begun = Instant::now();
    soon(fixture.client.start(&process(ONE_TASK), Start { terms, ..Start::default() }))
        .await
        .unwrap();
    assert!(begun.elapsed() >= terms.deadline);
}

#[tokio::test(flavor = "multi_thread")]
async fn services_are_found_by_their_words_and_must_fit() {
    let fixture = Fixture::new();
    assert!(fixture.refusal("start = 'end'").await.contains("no peer can host agents"));
    let greet = || echo("greet").text("Greets a person by name").outputs([("name", Type::String)]);
    let _a = fixture
        .peer("a", [greet().inputs([("name", Type::String)]), echo("bill").text("Bills a person")])
        .await;
    let _b = fixture
        .peer(
            "b",
            [
                echo("square").inputs([("name", Type::Number)]),
                echo("age").inputs([("born", Type::Integer)]),
            ],
        )
        .await;
    let found = async |query| {
        fixture
            .client
            .services(query)
            .await
            .unwrap()
            .into_iter()
            .map(|found| found.service.name)
            .collect::<Vec<_>>()
    };
    assert_eq!(found("PERSON greet").await, ["greet", "bill"]);
    assert_eq!(found("").await, ["age", "bill", "greet", "square"]);

    let (ending, _) = fixture
        .run("start = 't'\ntasks.t.find = 'greet person'", json!({"name": "ana", "other": 1}))
        .await;
    assert_eq!(ending.result, json!({"t": {"name": "ana"}}));
    for (task, words) in [
        ("t = {}", r#"task "t" has no provider: no peer offers the service "t""#),
        ("t.find = 'person'", "finds both"),
        (
            "t = { service = 'greet', outputs.text = 'string' }",
            r#"does not fit: it gives no "text""#,
        ),
        ("t = { service = 'greet', inputs.nome = 'name' }", r#"it takes no "nome""#),
        ("t.service = 'square'", "type mismatch: it takes number, and gets string"),
        ("t.service = 'age'", r#"neither the input nor an earlier task gives "born""#),
    ] {
        let refusal = fixture.refusal(&format!("start = 't'\ntasks.{task}")).await;
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cheaper_service_that_wants_more_than_there_is_does_not_win() {
    let fixture = Fixture::new();
    let _a = fixture.peer("a", [echo("t").inputs([("absent", Type::Any)]).cost(0.0, 0.0)]).await;
    let _b = fixture.peer("b", [echo("t").inputs([("name", Type::String)])]).await;
    assert_eq!(firings(&fixture.run(ONE_TASK, json!({"name": "ana"})).await.1, "t"), ["b"]);
}
