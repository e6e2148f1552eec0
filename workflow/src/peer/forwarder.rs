//! Passes requests from worklists on to their instances, with the sender's name as the broker
//! checked it. So an executor needs no permission on any instance's stream.

use std::sync::Arc;

use lapin::message::Delivery;
use lapin::options::BasicAckOptions;

use super::PeerContext;
use crate::link::{records, worklists};
use crate::names::role_of;
use crate::{Action, Error, Event, Request};

pub async fn forward(context: Arc<PeerContext>, delivery: Delivery) -> Result<(), Error> {
    match read(&delivery) {
        Ok((role, user, request)) => {
            let link = &context.link;
            let instance = request.instance.clone();
            let is_result = matches!(request.action, Action::Done { .. });
            let entry = Event::Asked { role: role.into(), request, refusal: None }.by(user);
            let keep = async {
                if is_result { records::keep_copy(link, &instance, &entry).await } else { Ok(()) }
            };
            tokio::try_join!(keep, worklists::forward(link, role, &instance, &entry))?;
        }
        Err(why) => {
            tracing::warn!(exchange = delivery.exchange.as_str(), why, "dropping a request");
        }
    }
    Ok(delivery.ack(BasicAckOptions::default()).await.map(drop)?)
}

fn read(delivery: &Delivery) -> Result<(&str, &str, Request), String> {
    let role = role_of(delivery.exchange.as_str()).ok_or("it came through no role's exchange")?;
    let user = delivery.properties.user_id().as_ref().ok_or("it has no user-id")?;
    let request: Request =
        serde_json::from_slice(&delivery.data).map_err(|error| error.to_string())?;
    request.check().map(|()| (role, user.as_str(), request))
}
