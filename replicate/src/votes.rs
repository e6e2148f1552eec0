//! Decides which replica's reply a client gets. This module does no I/O.
//!
//! A reply needs a majority of the replicas that are prompt. A replica that is down or behind stops
//! being prompt, so a single replica can serve. Once two have given different replies there is a
//! dispute, and each reply needs a majority of all. A replica that a majority contradicts is
//! outvoted, and counts no more.

use std::time::{Duration, Instant};

use crate::wire::Reply;

/// A replica is prompt while its replies come no later than this after the first replica's.
pub const PROMPT_WITHIN: Duration = Duration::from_millis(100);
/// A replica that has been silent for longer is not needed for a majority, unless it is in a dispute.
const LIVE_FOR: Duration = Duration::from_mins(1);
/// A replica that is rebuilt from a copy never replies to the disputed request again, so agreement
/// for this long must also end a dispute.
const DISPUTE_LASTS: Duration = Duration::from_mins(10);

/// A set of replicas, as one bit for each index of the [`ReplicaSet`].
type Voters = u64;

/// The replies to one request.
#[derive(Clone, Default)]
pub struct Ballot {
    first: VoteGroup,
    /// A slice is a word smaller than a vector, and there are a million ballots.
    others: Box<[VoteGroup]>,
    is_settled: bool,
}

/// The replicas that gave one reply.
#[derive(Clone, Copy, Default)]
struct VoteGroup {
    digest: u64,
    voters: Voters,
}

pub enum Decision {
    /// The client gets this reply.
    Answer,
    /// The client gets this reply, unless another replica contradicts it within [`PROMPT_WITHIN`].
    Hold,
    /// All have replied, and there is no majority.
    Refuse,
    Wait,
    /// The client has had its outcome, or this reply does not count.
    Settled,
}

/// A replica, one that replied otherwise, and whether the first is outvoted.
pub type Dissent = (String, String, bool);

struct Replica {
    name: String,
    /// This is `None` if the replica has not been heard since it was outvoted.
    heard_at: Option<Instant>,
    /// The id of the entry that follows the last verdict on this replica. Its cursor stops at a
    /// verdict, so its replies from there on come from new data.
    counts_from: Option<u64>,
}

struct Dispute {
    parties: Voters,
    /// The entry's id and the request's index, for the latest difference.
    request: (u64, usize),
    at: Instant,
}

#[derive(Default)]
pub struct ReplicaSet {
    replicas: Vec<Replica>,
    dispute: Option<Dispute>,
    prompt: Voters,
    /// Until a reply has been held for its full time, there may be replicas that are yet unheard.
    knows_replicas: bool,
}

/// Counts one replica's replies to one entry.
pub struct Tally<'a> {
    replica_set: &'a mut ReplicaSet,
    voter: Voters,
    entry: u64,
    next_entry: u64,
    now: Instant,
    live: Voters,
    outvoted: Voters,
}

impl Ballot {
    fn groups(&self) -> impl Iterator<Item = &VoteGroup> {
        std::iter::once(&self.first).chain(&self.others)
    }

    pub fn is_empty(&self) -> bool {
        self.voters() == 0
    }

    fn voters(&self) -> Voters {
        self.groups().fold(0, |all, group| all | group.voters)
    }

    /// Adds the voter to the group that gave this digest, and returns that group. A replica that
    /// has been rebuilt leaves the group that it was in.
    fn join(&mut self, voter: Voters, digest: u64) -> Voters {
        if self.first.voters == 0 && self.others.is_empty() {
            self.first.digest = digest;
        }
        let mut joined = 0;
        for group in std::iter::once(&mut self.first).chain(&mut self.others) {
            group.voters &= !voter;
            if group.digest == digest {
                group.voters |= voter;
                joined = group.voters;
            }
        }
        if joined == 0 {
            let non_empty = self.others.iter().copied().filter(|group| group.voters != 0);
            self.others = non_empty.chain([VoteGroup { digest, voters: voter }]).collect();
        }
        joined | voter
    }
}

impl Replica {
    fn counts_at(&self, entry: u64) -> bool {
        // Ids wrap around.
        self.counts_from.is_none_or(|first| entry.wrapping_sub(first).cast_signed() >= 0)
    }
}

impl ReplicaSet {
    /// Returns `None` if the replica is outvoted. `next_entry` is the id that the next entry will
    /// have.
    pub fn count(
        &mut self,
        name: String,
        entry: u64,
        next_entry: u64,
        first_reply_at: Instant,
        now: Instant,
    ) -> Option<Tally<'_>> {
        let index = self.index_of(name);
        if !self.replicas[index].counts_at(entry) {
            return None;
        }
        self.replicas[index].heard_at = Some(now);
        if now - first_reply_at < PROMPT_WITHIN {
            self.prompt |= 1 << index;
        }
        let live = self.those(|replica| replica.heard_at.is_some_and(|at| now - at < LIVE_FOR));
        let outvoted = self.those(|replica| !replica.counts_at(entry));
        Some(Tally { replica_set: self, voter: 1 << index, entry, next_entry, now, live, outvoted })
    }

    /// Ends the hold on a ballot's reply. The replicas that have not voted are no longer prompt.
    pub fn release(&mut self, ballot: &mut Ballot) -> Decision {
        if ballot.is_settled {
            return Decision::Settled;
        }
        self.prompt &= ballot.voters();
        self.knows_replicas = true;
        ballot.is_settled = self.dispute.is_none();
        if ballot.is_settled { Decision::Answer } else { Decision::Wait }
    }

    /// When there is no more room, a new replica takes the place of the one that was heard longest ago.
    fn index_of(&mut self, name: String) -> usize {
        if let Some(index) = self.replicas.iter().position(|replica| replica.name == name) {
            return index;
        }
        let new = Replica { name, heard_at: None, counts_from: None };
        if self.replicas.len() < Voters::BITS as usize {
            self.replicas.push(new);
            return self.replicas.len() - 1;
        }
        let indices = 0..self.replicas.len();
        let oldest = indices.min_by_key(|index| self.replicas[*index].heard_at).unwrap_or(0);
        self.replicas[oldest] = new;
        oldest
    }

    fn those(&self, holds: impl Fn(&Replica) -> bool) -> Voters {
        let indices = self.replicas.iter().enumerate().filter(|(_, replica)| holds(replica));
        indices.map(|(index, _)| 1 << index).sum()
    }

    /// Returns the name of the first of the voters.
    fn name_of(&self, voters: Voters) -> String {
        let replica = self.replicas.get(voters.trailing_zeros() as usize);
        replica.map(|replica| replica.name.clone()).unwrap_or_default()
    }

    fn parties(&self) -> Voters {
        self.dispute.as_ref().map_or(0, |dispute| dispute.parties)
    }
}

impl Tally<'_> {
    pub fn cast(
        &mut self,
        ballot: &mut Ballot,
        request: usize,
        digest: u64,
    ) -> (Decision, Vec<Dissent>) {
        if self.voter & self.outvoted != 0 {
            return (Decision::Settled, Vec::new());
        }
        let mut decision = Decision::Answer;
        let mut dissents = Vec::new();
        if digest != Reply::NO_DIGEST {
            let own = ballot.join(self.voter, digest) & !self.outvoted;
            let heard = ballot.voters() & !self.outvoted;
            let electors = (self.live | self.replica_set.parties() | heard) & !self.outvoted;
            let is_majority = |group: Voters| 2 * group.count_ones() > electors.count_ones();
            if own == heard {
                self.agree(own, request);
            } else {
                let mut groups = ballot.groups().map(|group| group.voters & !self.outvoted);
                dissents = match groups.find(|group| is_majority(*group)) {
                    Some(winners) => self.outvote(heard & !winners, winners),
                    None => vec![self.dispute(heard, own, request)],
                };
            }
            let is_disputed = self.replica_set.dispute.is_some() || own != heard;
            if is_disputed && !is_majority(own) {
                decision = if heard == electors { Decision::Refuse } else { Decision::Wait };
            } else if !is_disputed && !self.is_majority_of_prompt(own) {
                decision = Decision::Hold;
            }
        }
        if ballot.is_settled || self.voter & self.outvoted != 0 {
            return (Decision::Settled, dissents);
        }
        ballot.is_settled = !matches!(decision, Decision::Wait | Decision::Hold);
        (decision, dissents)
    }

    fn is_majority_of_prompt(&self, voters: Voters) -> bool {
        let prompt = (self.replica_set.prompt | voters) & !self.outvoted;
        self.replica_set.knows_replicas && 2 * voters.count_ones() > prompt.count_ones()
    }

    fn agree(&mut self, voters: Voters, request: usize) {
        self.replica_set.dispute.take_if(|dispute| {
            dispute.parties & !voters == 0
                && (dispute.request == (self.entry, request)
                    || self.now - dispute.at > DISPUTE_LASTS)
        });
    }

    fn dispute(&mut self, heard: Voters, own: Voters, request: usize) -> Dissent {
        let parties = self.replica_set.parties() | heard;
        let request = (self.entry, request);
        self.replica_set.dispute = Some(Dispute { parties, request, at: self.now });
        (self.replica_set.name_of(self.voter), self.replica_set.name_of(heard & !own), false)
    }

    fn outvote(&mut self, losers: Voters, winners: Voters) -> Vec<Dissent> {
        self.outvoted |= losers;
        self.replica_set.prompt &= !losers;
        self.replica_set.dispute.take_if(|dispute| {
            dispute.parties &= !losers;
            dispute.parties & !winners == 0
        });
        let winner = self.replica_set.name_of(winners);
        let replicas = self.replica_set.replicas.iter_mut().enumerate();
        let verdict = |(_, replica): (usize, &mut Replica)| {
            replica.heard_at = None;
            replica.counts_from = Some(self.next_entry);
            (replica.name.clone(), winner.clone(), true)
        };
        replicas.filter(|(index, _)| losers & (1 << index) != 0).map(verdict).collect()
    }
}
