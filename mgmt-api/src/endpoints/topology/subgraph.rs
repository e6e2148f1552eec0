//! Picks a part of a topology that is small enough to draw.

use std::collections::{BTreeMap, HashSet, VecDeque};

use foldhash::HashMap;
use lebre_engine::catalog::{BindingRecord, Exchange};

use super::graph::{Place, Via, Ways};

const MAX_PLACES: usize = 100;
const MAX_LINKS: usize = 200;
/// So that one exchange with very many queues leaves room for the others.
const MAX_NEIGHBOURS: usize = 25;

pub struct Picture<'a> {
    pub places: Vec<Place<'a>>,
    /// By the indexes of both ends, with the bindings if that is what it is made of.
    pub links: BTreeMap<(usize, usize, Via), Vec<&'a BindingRecord>>,
    /// For each place, how many ways to it and from it are not drawn.
    pub hidden: Vec<usize>,
}

/// All that leads to one place, in up to half of the picture, and all that it leads to.
pub fn around<'a>(ways: &Ways<'a>, focus: Place<'a>) -> Picture<'a> {
    let mut places = Vec::new();
    spread(&mut places, MAX_PLACES / 2, &mut HashSet::new(), focus, |it| ways.sources(it));
    spread(&mut places, MAX_PLACES, &mut HashSet::new(), focus, |it| ways.from(it).map(|it| it.to));
    link(ways, places)
}

/// The exchanges in use, with what they lead to, and then the queues that nothing leads to.
pub fn overall<'a>(ways: &Ways<'a>) -> Picture<'a> {
    let is_used =
        |it: &&Exchange| !it.record.name.starts_with("amq.") || it.bindings().next().is_some();
    let exchanges =
        ways.vhost.exchanges().filter(is_used).map(|it| Place::Exchange(&it.record.name));
    let queues = ways.vhost.queues().map(|it| Place::Queue(&it.record.name));
    let mut starts: Vec<_> = exchanges.chain(queues).collect();
    starts.sort_unstable();

    let mut places = Vec::new();
    let mut seen = HashSet::new();
    for start in starts {
        if places.len() == MAX_PLACES {
            break;
        }
        let is_bound = || ways.sources(start).iter().any(|it| matches!(it, Place::Exchange(_)));
        if matches!(start, Place::Exchange(_)) || !is_bound() {
            spread(&mut places, MAX_PLACES, &mut seen, start, |it| ways.from(it).map(|it| it.to));
        }
    }
    link(ways, places)
}

fn spread<'a, I: IntoIterator<Item = Place<'a>>>(
    places: &mut Vec<Place<'a>>,
    most: usize,
    seen: &mut HashSet<Place<'a>>,
    start: Place<'a>,
    neighbours: impl Fn(Place<'a>) -> I,
) {
    let mut next: VecDeque<_> = seen.insert(start).then_some(start).into_iter().collect();
    while let Some(place) = next.pop_front().filter(|_| places.len() < most) {
        if !places.contains(&place) {
            places.push(place);
        }
        next.extend(
            neighbours(place).into_iter().filter(|it| seen.insert(*it)).take(MAX_NEIGHBOURS),
        );
    }
}

fn link<'a>(ways: &Ways<'a>, places: Vec<Place<'a>>) -> Picture<'a> {
    let indexes: HashMap<_, _> = places.iter().copied().zip(0..).collect();
    let mut hidden: Vec<_> = places.iter().map(|it| ways.sources(*it).len()).collect();
    let mut links = BTreeMap::<_, Vec<_>>::new();
    for (from, place) in places.iter().enumerate() {
        for way in ways.from(*place) {
            let key = indexes.get(&way.to).map(|to| (from, *to, way.via));
            match key.filter(|key| links.len() < MAX_LINKS || links.contains_key(key)) {
                Some(key @ (_, to, _)) => {
                    links.entry(key).or_default().extend(way.binding);
                    hidden[to] = hidden[to].saturating_sub(1);
                }
                None => hidden[from] += 1,
            }
        }
    }
    Picture { places, links, hidden }
}
