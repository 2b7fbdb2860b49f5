//! Connections, and how long each may keep the server waiting.

use std::{
    io::{self, IoSlice},
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::watch,
    time::{Sleep, sleep, timeout},
};

/// For a request's headers, and for what is on its way out.
const BUFFER_BYTES: usize = 64 << 10;

/// How long a client may go on sending a request that was refused.
const LINGER: Duration = Duration::from_secs(5);

/// Each connection holds a receiver of `closing`. After a change, it ends once its response has gone out.
pub async fn accept(mut listener: TcpListener, router: Router, patience: Duration, closing: watch::Sender<()>) {
    loop {
        // This one pauses and tries again where the process is out of files.
        let (stream, _) = Listener::accept(&mut listener).await;
        _ = stream.set_nodelay(true);
        tokio::spawn(converse(Socket { stream, patience, stalled: None }, router.clone(), closing.subscribe()));
    }
}

async fn converse(mut socket: Socket, router: Router, mut closing: watch::Receiver<()>) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(socket.patience);
    http.max_header_size(BUFFER_BYTES).max_buf_size(BUFFER_BYTES);
    let ended = {
        let mut connection = pin!(http.serve_connection(TokioIo::new(&mut socket), TowerToHyperService::new(router)));
        tokio::select! {
            ended = &mut connection => ended,
            _ = closing.changed() => {
                connection.as_mut().graceful_shutdown();
                return drop(connection.await);
            }
        }
    };
    drop(closing);
    // Closing a socket with unread bytes resets it, and the client may then never see why it was refused.
    if ended.is_ok() {
        _ = timeout(LINGER, discard(&socket.stream)).await;
    }
}

async fn discard(stream: &TcpStream) -> io::Result<()> {
    let mut scrap = vec![0; BUFFER_BYTES];
    loop {
        stream.readable().await?;
        match stream.try_read(&mut scrap) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            _ => tokio::task::yield_now().await,
        }
    }
}

/// A stream whose writes fail once the client has taken nothing for too long.
struct Socket {
    stream: TcpStream,
    patience: Duration,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, into)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, parts: &[IoSlice]) -> Poll<io::Result<usize>> {
        let Self { stream, patience, stalled } = self.get_mut();
        let written = Pin::new(stream).poll_write_vectored(cx, parts);
        if written.is_ready() {
            *stalled = None;
            return written;
        }
        ready!(stalled.get_or_insert_with(|| Box::pin(sleep(*patience))).as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
