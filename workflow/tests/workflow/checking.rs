use std::fmt::Write;

use lebre_workflow::{Edge, Kind, Node, Process};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::fixture::process;

#[test]
fn each_fault_names_its_element() {
    let typed = "input = {}\nstart = 'a'\ntasks.a = { outputs = { n = 'integer', s = 'string' }, next = 'b' }\n";
    let guarded = |guard: &str| {
        format!("{typed}decisions.b.next = [{{ to = 'end', when = \"{guard}\" }}, 'stop']")
    };
    let either = |next| {
        format!(
            "start = 't'\ntasks.t.next = [{{ to = 'a', when = 'x' }}, {{ to = 'b', when = 'else' }}]\ntasks.a = {{ outputs.y = 'any', next = '{next}' }}\ntasks.b = {{ outputs.y = 'any', next = '{next}' }}\n"
        )
    };
    process(&format!("result = 'y'\n{}merges.m = {{}}", either("m"))).check().unwrap();
    process("start = ['读取', '报警']\ntasks.'读取' = {}\ntasks.'报警' = {}").check().unwrap();
    let cases = [
        ("start = 'a'\ntasks.a.next = 'b'".to_owned(), r#"the edge from "a" to "b" dangles"#),
        ("start = 'a'\ntasks.a = {}\ntasks.lost = {}".into(), r#"task "lost" is unreachable"#),
        ("start = 'a'\ntasks.a = {}\njoins.a = {}".into(), r#"join "a" has the same name as task "a""#),
        ("start = ['a-b', 'a_b']\ntasks.a-b = {}\ntasks.a_b = {}".into(), "would both be a_b"),
        (
            "start = 'd'\ndecisions.d.next = [{ to = 'a', when = 'x' }, 'b']\ntasks.a.next = 'j'\ntasks.b.next = 'j'\njoins.j.next = 'end'".into(),
            r#"join "j" can never fire: it waits for all of "a", "b","#,
        ),
        (format!("{}joins.j = {{}}", either("j")), r#"join "j" can never fire"#),
        ("start = 'a'\ntasks.a.next = 'b'\ntasks.b.next = 'a'".into(), r#"task "a" can never fire"#),
        ("start = 'd'\ndecisions.d.next = ['end', 'stop']".into(), r#"decision "d" has more than one edge without"#),
        (guarded("n >"), r#"the edge from "b" to "end" has a bad guard, "n >": column"#),
        (guarded("n + 1"), "it must be boolean, and is integer"),
        (guarded("s > 5"), "type mismatch: string > integer"),
        (guarded("a.m > 5"), r#"a has no "m"; it has "n", "s""#),
        (guarded("m > 5"), r#"neither the input nor an earlier task gives "m""#),
        (guarded("length(s) > 5"), "there is no function length"),
        (format!("{typed}tasks.b.inputs.x = {{ from = 'a.s', type = 'number' }}"), r#"task "b", input "x": type mismatch: it takes number, and gets string"#),
        (format!("{typed}tasks.b.inputs.x = {{ from = 'n / 2', type = 'integer' }}"), "it takes integer, and gets number"),
        ("start = ['a', 'b']\ntasks.a = {}\ntasks.b.inputs.x = 'a.n'".into(), r#"task "a" does not come before it"#),
        (
            "start = ['a', 'b']\ntasks.a = { outputs.n = 'any', next = 'c' }\ntasks.b = { outputs.n = 'any', next = 'c' }\ntasks.c.inputs.x = 'n'".into(),
            r#""n" is ambiguous"#,
        ),
        (format!("result = 'a.z'\n{typed}tasks.b = {{}}"), r#"the result: a has no "z""#),
    ];
    for (text, words) in cases {
        let faults = process(&text).check().expect_err(&text).to_string();
        assert!(faults.contains(words) && faults.lines().count() == 1, "{text}\n{faults}");
    }
    process(&guarded("n > 1.5 && [s].all(it, it != '') && runs.a < 3")).check().unwrap();
}

#[test]
fn a_mistyped_file_is_refused_at_its_line() {
    for (text, words) in [
        ("tasks.a.nxt = 'b'", "unknown field `nxt`"),
        ("tasks.a.timeout = 30", "expected a time such as"),
        ("tasks.a.outputs.n = 'int'", "\"int\" is no type"),
        ("tasks.a.next = [{ to = 'b', if = 'x' }]", "expected a name, or a list"),
    ] {
        let error = Process::from_toml(&format!("name = 'p'\nstart = 'a'\n{text}"))
            .unwrap_err()
            .to_string();
        assert!(error.contains("line 3") && error.contains(words), "{error}");
    }
}

#[test]
fn the_largest_process_is_checked_and_a_larger_one_refused() {
    let wide = |count: usize| {
        let mut text = format!(
            "start = {:?}\njoins.j = {{}}\n",
            (0..count).map(|index| format!("t{index}")).collect::<Vec<_>>()
        );
        (0..count).for_each(|index| writeln!(text, "tasks.t{index}.next = 'j'").unwrap());
        process(&text).check()
    };
    wide(998).unwrap();
    assert!(wide(999).unwrap_err().to_string().contains("1000 nodes"));
}

/// Plays the tokens at random, and returns the nodes that fired.
fn play(process: &Process, rng: &mut StdRng) -> Vec<String> {
    let mut tokens: Vec<_> =
        process.edges.iter().map(|edge| u32::from(edge.from == "n0")).collect();
    let mut fired = Vec::new();
    for _ in 0..200 {
        let node = &process.nodes[rng.random_range(1..process.nodes.len())];
        let places = |is_own: &dyn Fn(&Edge) -> bool| {
            (0..tokens.len()).filter(|edge| is_own(&process.edges[*edge])).collect::<Vec<_>>()
        };
        let mut takes = places(&|edge| edge.to == node.name);
        let mut gives = places(&|edge| edge.from == node.name);
        if node.kind != Kind::Join {
            takes = takes.choose(rng).into_iter().copied().collect();
        }
        if node.kind == Kind::Decision {
            gives = gives.choose(rng).into_iter().copied().collect();
        }
        if !takes.is_empty() && takes.iter().all(|edge| tokens[*edge] > 0) {
            for edge in takes {
                tokens[edge] -= 1;
            }
            for edge in gives {
                tokens[edge] += 1;
            }
            fired.push(node.name.clone());
        }
    }
    fired
}

#[test]
fn what_is_said_never_to_fire_never_does_and_any_graph_can_be_drawn() {
    let mut rng = StdRng::seed_from_u64(1);
    let mut accused = 0;
    for _ in 0..500 {
        let mut graph = process("start = []");
        let size = rng.random_range(3..12);
        let kinds = [Kind::Join, Kind::Decision, Kind::Merge];
        graph.nodes = (0..size)
            .map(|index| Node {
                name: format!("n{index}"),
                kind: if index == 0 {
                    Kind::Start
                } else {
                    kinds.choose(&mut rng).unwrap().clone()
                },
            })
            .collect();
        let edge = |from: usize, to: usize| Edge {
            from: format!("n{from}"),
            to: format!("n{to}"),
            guard: Some("true".into()),
        };
        graph.edges = (1..size).map(|to| edge(rng.random_range(0..to), to)).collect();
        graph
            .edges
            .extend((0..size).map(|_| edge(rng.random_range(0..size), rng.random_range(1..size))));
        let faults = graph.check().err().map(|error| error.to_string()).unwrap_or_default();
        accused += usize::from(faults.contains("never fire"));
        for name in play(&graph, &mut rng) {
            assert!(!faults.contains(&format!("{name:?} can never fire")), "{graph:?}\n{faults}");
        }
        let svg = graph.draw().unwrap();
        let arrows = roxmltree::Document::parse(&svg)
            .unwrap()
            .descendants()
            .filter(|element| {
                element.attribute("points").is_some_and(|points| points.contains(' '))
            })
            .count();
        assert!(arrows == graph.edges.len() && !svg.contains("NaN"), "{svg}");
    }
    assert!(accused > 50, "{accused}");
}

#[test]
fn names_stay_text_in_a_picture() {
    let svg = process("start = [{ to = \"<script>\\u0001&\", when = \"a < '</text>'\" }]\ntasks.\"<script>\\u0001&\" = {}").draw().unwrap();
    let document = roxmltree::Document::parse(&svg).unwrap();
    assert!(document.descendants().any(|element| element.text() == Some("<script> &")));
    assert!(!document.descendants().any(|element| element.has_tag_name("script")));
}
