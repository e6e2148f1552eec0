//! A person's commands. Each makes its own connection, and does what it can without one.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::{Action, Board, Brief, Device, Item, Kept, Receipt, Request};
use crate::pins::check_exactly;
use crate::{Broker, Conflict, Error, Lease, Object};

const ANSWER_WITHIN: Duration = Duration::from_secs(20);

pub struct Desk {
    broker: Broker,
    user: String,
    roles: Vec<String>,
    device: Device,
}

/// What a task is to the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Free,
    /// Someone has delegated it to the user.
    Delegated,
    Yours,
    /// Its result is on the device.
    Done,
    /// It was the user's. A result would only go into the history.
    Lost,
    Others,
}

#[derive(Debug, serde::Serialize)]
pub struct Listed {
    pub id: String,
    pub standing: Standing,
    pub leases: Vec<Lease>,
    #[serde(flatten)]
    pub brief: Arc<Brief>,
}

#[derive(Debug, Default)]
pub struct Listing {
    pub tasks: Vec<Listed>,
    /// The results that were waiting on the device, by task.
    pub handed_in: Vec<(String, Receipt)>,
    /// Why it has only what is on the device.
    pub offline: Option<String>,
    /// In words, each result on the device that is for another user or broker.
    pub foreign: Vec<String>,
}

fn silence() -> Error {
    Error::Lost("it does not answer".into())
}

impl Desk {
    /// For these roles, or without any for all that the user has.
    pub fn new(broker: Broker, roles: Vec<String>, store: Option<&Path>) -> Result<Self, Error> {
        let device =
            store.map_or_else(|| Device::usual("work"), |folder| Ok(Device::at(folder)))?;
        Ok(Self { user: broker.origin().user, broker, roles, device })
    }

    async fn connect(&self) -> Result<Board, Error> {
        let board = Board::open(&self.broker, "lebre flow work", &self.roles);
        timeout(3 * ANSWER_WITHIN, board).await.map_err(|_| silence())?
    }

    fn is_own(&self, kept: &Kept, board: Option<&Board>) -> bool {
        kept.is_for(&self.broker.origin(), board)
    }

    fn kept(&self, id: &str, board: Option<&Board>) -> Result<Option<Kept>, Error> {
        let own = self.device.all()?.into_iter().filter(|kept| self.is_own(kept, board));
        Ok(own.filter(|kept| kept.brief.id() == id).max_by_key(|kept| kept.result.is_some()))
    }

    /// The user's lease on a task, be it one from this device or from elsewhere.
    fn held(&self, id: &str, board: Option<&Board>) -> Result<Kept, Error> {
        let kept = self.kept(id, board)?;
        let item = board.and_then(|board| item(board, id));
        let elsewhere = item.as_ref().and_then(|item| {
            let own =
                item.state.leases.iter().find(|lease| lease.user == self.user && !lease.is_done)?;
            let mut kept = Kept::new(self.broker.origin(), item.brief.clone()?);
            kept.lease = own.id.clone().unwrap_or(kept.lease);
            kept.is_granted = own.id.is_some();
            Some(kept)
        });
        match (kept, elsewhere) {
            (Some(Kept { result: Some(_), .. }), _) => Err(Error::Unable(format!(
                "{id} is done, and its result waits on this device; see `lebre flow work sync`"
            ))),
            (Some(kept), None) => Ok(kept),
            (Some(kept), _) if item.is_some_and(|item| item.is_held_under(&kept.lease)) => Ok(kept),
            (_, Some(elsewhere)) => Ok(elsewhere),
            (None, None) => Err(Error::Unable(format!("you have not taken {id}"))),
        }
    }

    async fn ask(board: &Board, kept: &Kept, action: Action) -> Result<Result<(), String>, Error> {
        let request = kept.brief.request(&kept.lease, action);
        request.check().map_err(Error::invalid)?;
        timeout(ANSWER_WITHIN, board.send(&kept.brief, &request))
            .await
            .map_err(|_| silence())??;
        timeout(ANSWER_WITHIN, board.verdict(&kept.brief.id(), &request))
            .await
            .map_err(|_| Error::Unable("no peer answers. The request holds once one does".into()))?
    }

    async fn hand_in(
        &self,
        board: &Board,
        kept: &Kept,
        result: &Request,
    ) -> Result<Receipt, Error> {
        let sent = timeout(ANSWER_WITHIN, board.send(&kept.brief, result)).await;
        if let Err(error) = sent.unwrap_or_else(|_| Err(silence())) {
            return Ok(Receipt::Kept(error.to_string()));
        }
        self.device.forget(kept).await?;
        let id = kept.brief.id();
        let patience = if item(board, &id).is_some() { ANSWER_WITHIN } else { Duration::ZERO };
        Ok(match timeout(patience, board.verdict(&id, result)).await {
            Ok(Ok(verdict)) => verdict.map_or_else(Receipt::NotApplied, |()| Receipt::Applied),
            _ => Receipt::Unanswered,
        })
    }

    /// First it hands in the results that are waiting.
    pub async fn list(&self) -> Result<Listing, Error> {
        let mut listing = Listing::default();
        let board = self.connect().await;
        let all = self.device.all()?;
        let mut own = Vec::new();
        let board = match board {
            Err(error @ Error::Lost(_)) if !all.is_empty() => {
                listing.offline = Some(error.to_string());
                None
            }
            board => Some(board?),
        };
        for kept in all {
            match (&board, &kept.result) {
                _ if !self.is_own(&kept, board.as_ref()) => {
                    listing
                        .foreign
                        .extend(kept.result.as_ref().map(|_| self.device.describe_foreign(&kept)));
                }
                (Some(board), Some(result)) => {
                    let receipt = self.hand_in(board, &kept, result).await?;
                    listing.handed_in.push((kept.brief.id(), receipt.clone()));
                    own.extend(matches!(receipt, Receipt::Kept(_)).then_some(kept));
                }
                _ => own.push(kept),
            }
        }
        if let Some(board) = &board {
            let all = board.worklist.borrow();
            listing.tasks = all.open().map(|(brief, item)| self.listed(brief, item)).collect();
        }
        for kept in own {
            self.add_kept(&mut listing.tasks, kept, board.as_ref()).await?;
        }
        listing.tasks.sort_by(|a, b| (a.brief.since, &a.id).cmp(&(b.brief.since, &b.id)));
        Ok(listing)
    }

    fn listed(&self, brief: &Arc<Brief>, item: &Item) -> Listed {
        let leases = item.state.leases.clone();
        let standing = match leases.iter().find(|lease| lease.user == self.user && !lease.is_done) {
            Some(Lease { id: None, .. }) => Standing::Delegated,
            Some(_) => Standing::Yours,
            None if item.may_be_taken_by(&self.user) => Standing::Free,
            None => Standing::Others,
        };
        Listed { id: brief.id(), standing, leases, brief: brief.clone() }
    }

    async fn add_kept(
        &self,
        tasks: &mut Vec<Listed>,
        kept: Kept,
        board: Option<&Board>,
    ) -> Result<(), Error> {
        let id = kept.brief.id();
        let item = board.and_then(|board| item(board, &id)).unwrap_or_default();
        let is_in = item.state.leases.iter().any(|lease| lease.is_done && lease.user == self.user);
        let standing = match board {
            _ if kept.result.is_some() => Standing::Done,
            _ if !(self.roles.is_empty() || self.roles.contains(&kept.brief.role.name)) => {
                return Ok(());
            }
            None if kept.is_granted && kept.brief.role.is_disconnectable => Standing::Yours,
            Some(_) if is_in => return self.device.forget(&kept).await,
            Some(_) if kept.is_granted && !item.state.is_open => Standing::Lost,
            _ => return Ok(()),
        };
        tasks.retain(|task| task.id != id);
        tasks.push(Listed { id, standing, leases: item.state.leases, brief: kept.brief });
        Ok(())
    }

    /// On the device that has it already, this renews the lease.
    pub async fn take(&self, id: &str) -> Result<Listed, Error> {
        let board = self.connect().await?;
        let brief = item(&board, id).and_then(|item| item.brief).ok_or_else(|| {
            Error::Unable(format!("no worklist of yours has {id}; it may have closed"))
        })?;
        let mut kept = match self.kept(id, Some(&board))? {
            Some(Kept { result: Some(_), .. }) => self.held(id, Some(&board))?,
            Some(kept) => kept,
            None => Kept::new(self.broker.origin(), brief.clone()),
        };
        self.device.save(&kept).await?;
        if let Err(why) = Self::ask(&board, &kept, Action::Take { lease_ms: None }).await? {
            if !kept.is_granted {
                self.device.forget(&kept).await?;
            }
            return Err(Error::Unable(format!("you cannot have {id}: {why}")));
        }
        kept.is_granted = true;
        self.device.save(&kept).await?;
        Ok(self.listed(&brief, &item(&board, id).unwrap_or_default()))
    }

    pub async fn done(&self, id: &str, output: Object) -> Result<Receipt, Error> {
        let is_portable = |kept: Kept| kept.is_granted && kept.brief.role.is_disconnectable;
        let board = match self.connect().await {
            Err(error) if !self.kept(id, None)?.is_some_and(is_portable) => return Err(error),
            board => board,
        };
        let mut kept = self.held(id, board.as_ref().ok())?;
        check_exactly("the output", &output, &kept.brief.outputs).map_err(Error::invalid)?;
        let result = kept.brief.request(&kept.lease, Action::Done { output });
        result.check().map_err(Error::invalid)?;
        if let (Ok(board), false) = (&board, kept.is_granted) {
            let taken = Self::ask(board, &kept, Action::Take { lease_ms: None }).await?;
            taken.map_err(|why| Error::Unable(format!("you cannot have {id}: {why}")))?;
        }
        kept.result = Some(result.clone());
        self.device.save(&kept).await?;
        match board {
            Ok(board) => self.hand_in(&board, &kept, &result).await,
            Err(error) => Ok(Receipt::Kept(error.to_string())),
        }
    }

    /// One that has been lost is only removed from the device.
    pub async fn release(&self, id: &str) -> Result<(), Error> {
        let board = self.connect().await?;
        let kept = self.held(id, Some(&board))?;
        if item(&board, id).is_some_and(|item| item.state.is_open) {
            // If it is refused, the lease has gone as well.
            let _ = Self::ask(&board, &kept, Action::Release).await?;
        }
        self.device.forget(&kept).await
    }

    /// Their results come back as one, under the user's own lease.
    pub async fn delegate(
        &self,
        id: &str,
        to: Vec<String>,
        conflict: Option<Conflict>,
    ) -> Result<(), Error> {
        let board = self.connect().await?;
        let kept = self.held(id, Some(&board))?;
        let asked = Self::ask(&board, &kept, Action::Delegate { to, conflict }).await?;
        asked.map_err(|why| Error::Unable(format!("{id} is not delegated: {why}")))
    }
}

fn item(board: &Board, id: &str) -> Option<Item> {
    board.worklist.borrow().get(id).cloned()
}
