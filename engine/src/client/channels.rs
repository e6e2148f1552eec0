//! The channels of one client, by number.

use super::channel::Channel;
use super::quota::Permit;
use super::sorted_map::SortedMap;
use crate::error::Error;
use crate::ids::ChannelId;

#[derive(Debug, Default)]
pub struct Channels {
    open: SortedMap<Box<Channel>>,
    last_generation: u32,
}

impl Channels {
    pub fn open(&mut self, number: u16, permits: Vec<Permit>) -> ChannelId {
        debug_assert!(self.open.get(number).is_none(), "a channel opens on a free number");
        self.last_generation = self.last_generation.wrapping_add(1);
        let id = ChannelId { number, generation: self.last_generation };
        self.open.get_or_insert_with(number, || Channel::new(id, permits).into());
        id
    }

    pub fn remove(&mut self, number: u16) -> Option<Box<Channel>> {
        self.open.remove(number)
    }

    pub fn get(&self, number: u16) -> Option<&Channel> {
        self.open.get(number).map(Box::as_ref)
    }

    #[inline]
    pub fn get_mut(&mut self, number: u16) -> Result<&mut Channel, Error> {
        let not_open = || Error::not_allowed(format_args!("channel {number} is not open"));
        self.open.get_mut(number).map(Box::as_mut).ok_or_else(not_open)
    }

    /// The channel, unless it has been closed since it had this id.
    #[inline]
    pub fn find(&mut self, id: ChannelId) -> Option<&mut Channel> {
        self.open.get_mut(id.number).map(Box::as_mut).filter(|channel| channel.id() == id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Channel> {
        self.open.iter().map(|(_, channel)| &**channel)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Channel> {
        self.open.iter_mut().map(|(_, channel)| &mut **channel)
    }
}
