//! A loopback proxy that can cut its clients off.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// It listens until the process ends.
#[derive(Clone)]
pub struct Switch {
    address: String,
    /// `None` while it is cut.
    sockets: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Switch {
    pub fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port is free");
        let address = listener.local_addr().expect("it is bound").to_string();
        let switch = Self { address, sockets: Arc::new(Mutex::new(Some(Vec::new()))) };
        let own = switch.clone();
        let target = target.to_owned();
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|client| drop(own.join(&client, &target)));
        });
        switch
    }

    fn join(&self, client: &TcpStream, target: &str) -> io::Result<()> {
        let mut sockets = self.sockets.lock().expect("no holder panics");
        let Some(sockets) = sockets.as_mut() else { return Ok(()) };
        let server = TcpStream::connect(target)?;
        for (from, to) in [(client, &server), (&server, client)] {
            to.set_nodelay(true)?;
            sockets.push(to.try_clone()?);
            let mut from = from.try_clone()?;
            let mut to = to.try_clone()?;
            thread::spawn(move || {
                let _ = io::copy(&mut from, &mut to);
                to.shutdown(Shutdown::Both)
            });
        }
        Ok(())
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// Ends every connection, and each new one at once.
    pub fn cut(&self) {
        let sockets = self.sockets.lock().expect("no holder panics").take();
        sockets.iter().flatten().for_each(|it| drop(it.shutdown(Shutdown::Both)));
    }

    pub fn restore(&self) {
        self.sockets.lock().expect("no holder panics").get_or_insert_default();
    }
}
