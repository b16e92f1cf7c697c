//! Accepts simulated connections.

use std::io;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{Stream, duplex};

/// The capacity of each connection, in each direction.
const CAPACITY: usize = 64 << 10;

/// Accepts the connections that its [`Connector`]s make. `dunlin::hyper::serve` takes one.
///
/// ```
/// use tokio::io::{AsyncReadExt, AsyncWriteExt};
///
/// # #[dunlin::main(seeds = 5)] async fn main() -> std::io::Result<()> {
/// let mut listener = dunlin::sim::Listener::new();
/// let mut client = listener.connector().connect()?;
/// client.write_u8(7).await?;
/// assert_eq!(listener.accept().await.read_u8().await?, 7);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Listener {
    backlog: UnboundedReceiver<Unaccepted>,
    connector: Connector,
}

/// Connects to one [`Listener`].
#[derive(Clone, Debug)]
pub struct Connector(UnboundedSender<Unaccepted>);

/// It resets the connection if the listener drops it, as TCP does.
#[derive(Debug)]
struct Unaccepted(Option<Stream>);

impl Listener {
    /// A listener whose connections hold 64 KiB in each direction.
    pub fn new() -> Self {
        let (sender, backlog) = unbounded_channel();
        let connector = Connector(sender);
        Self { backlog, connector }
    }

    /// A way to connect, which can be kept when the listener has gone to a server.
    pub fn connector(&self) -> Connector {
        self.connector.clone()
    }

    /// The server's end of the next connection. Dropping the future loses none.
    pub async fn accept(&mut self) -> Stream {
        let next = self.backlog.recv().await.and_then(|mut it| it.0.take());
        next.expect("the listener keeps a connector")
    }
}

impl Default for Listener {
    fn default() -> Self {
        Self::new()
    }
}

impl Connector {
    /// The client's end of a new connection, which can be written to before it is accepted.
    ///
    /// # Errors
    ///
    /// `ConnectionRefused` if the listener has been dropped.
    pub fn connect(&self) -> io::Result<Stream> {
        let (client, server) = duplex(CAPACITY);
        let sent = self.0.send(Unaccepted(Some(server)));
        sent.map_err(|_| io::ErrorKind::ConnectionRefused)?;
        Ok(client)
    }
}

impl Drop for Unaccepted {
    fn drop(&mut self) {
        self.0.iter().for_each(|stream| stream.link().reset());
    }
}

#[cfg(feature = "hyper")]
impl crate::hyper::Listener for Listener {
    type Stream = Stream;
    type Address = ();

    async fn accept(&mut self) -> io::Result<(Stream, ())> {
        Ok((Self::accept(self).await, ()))
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}
