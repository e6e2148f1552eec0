//! An executor's connection: it follows worklists, and sends requests. It needs no permission
//! beyond those.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::stream::SelectAll;
use futures_util::{StreamExt, TryStreamExt, stream};
use lebre_client_common::closed;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::link::{Bodies, Link, worklists};
use crate::names::{ROLES, worklist_of};
use crate::process::check_role;
use crate::{Brief, Broker, Error, Request, Worklist};

/// What has become of a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Receipt {
    Applied,
    /// The result was refused for this reason, and is in the instance's history.
    NotApplied(String),
    /// The broker has the result, and no peer has judged it yet.
    Unanswered,
    /// The result stays in the offline store, for this reason.
    Kept(String),
}

pub struct WorklistConnection {
    pub link: Arc<Link>,
    pub worklist: watch::Receiver<Worklist>,
    _following: AbortOnDropHandle<()>,
}

struct Follower {
    link: Arc<Link>,
    wanted: Vec<String>,
    followed: HashSet<String>,
    worklists: SelectAll<Bodies>,
    sender: watch::Sender<Worklist>,
}

impl WorklistConnection {
    /// Follows these roles, or all that the user may read if none is given. The worklist is up to
    /// date on return.
    pub async fn open(broker: &Broker, name: &str, roles: &[String]) -> Result<Self, Error> {
        roles.iter().try_for_each(|role| check_role(role))?;
        let link = Arc::new(Link::connect(broker, name).await?);
        let (sender, worklist) = watch::channel(Worklist::default());
        let mut known = HashSet::new();
        let names =
            worklists::catch_up(&link, ROLES, |name| _ = known.insert(name)).await?.ok_or_else(
                || Error::Lost("no peer has ever run in this vhost; see `lebre flow peer`".into()),
            )?;
        let mut follower = Follower {
            link: link.clone(),
            wanted: roles.into(),
            followed: HashSet::new(),
            worklists: SelectAll::new(),
            sender,
        };
        for name in known {
            follower.add(&name).await?;
        }
        let lost = link.lost.clone().drop_guard();
        let following = tokio::spawn(async move {
            let _lost = lost;
            let _ = follower.follow(names).await;
        });
        Ok(Self { link, worklist, _following: AbortOnDropHandle::new(following) })
    }

    /// On return, the request is safe in the broker.
    pub async fn send(&self, brief: &Brief, request: &Request) -> Result<(), Error> {
        let sent = self.link.lost.run_until_cancelled(worklists::request(
            &self.link,
            &brief.role.name,
            request,
        ));
        sent.await.ok_or_else(closed)?
    }

    /// Waits until a request that has been sent is applied or refused.
    pub async fn outcome(&self, id: &str, request: &Request) -> Result<Result<(), String>, Error> {
        self.until(|all| all.get(id)?.outcome(request)).await
    }

    pub async fn until<T>(&self, pick: impl Fn(&Worklist) -> Option<T>) -> Result<T, Error> {
        let mut worklist = self.worklist.clone();
        loop {
            if let Some(found) = pick(&worklist.borrow_and_update()) {
                return Ok(found);
            }
            let changed = self.link.lost.run_until_cancelled(worklist.changed()).await;
            changed.and_then(Result::ok).ok_or_else(closed)?;
        }
    }
}

impl Follower {
    async fn add(&mut self, name: &[u8]) -> Result<(), Error> {
        let role: String = serde_json::from_slice(name).unwrap_or_default();
        let is_wanted = self.wanted.is_empty() || self.wanted.contains(&role);
        if !is_wanted || self.followed.contains(&role) || check_role(&role).is_err() {
            return Ok(());
        }
        match worklists::catch_up(&self.link, &worklist_of(&role), |body| {
            apply(&self.sender, &body);
        })
        .await
        {
            Ok(Some(rest)) => {
                self.worklists.push(rest.chain(stream::once(async { Err(closed()) })).boxed());
                self.followed.insert(role);
                Ok(())
            }
            Err(Error::Refused(_)) if self.wanted.is_empty() => Ok(()),
            other => other.map(drop),
        }
    }

    async fn follow(&mut self, mut names: Bodies) -> Result<(), Error> {
        loop {
            tokio::select! {
                name = names.try_next() => self.add(&name?.ok_or_else(closed)?.1).await?,
                Some(notice) = self.worklists.next() => apply(&self.sender, &notice?.1),
            }
        }
    }
}

fn apply(worklist: &watch::Sender<Worklist>, body: &[u8]) {
    worklist.send_modify(|worklist| worklist.apply(body));
}
