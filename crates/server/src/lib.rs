//! Internal to Blueshift: the HTTP server of its command line.
//!
//! One thread runs all connections, and never blocks. Whatever takes time has a thread of its own: parsing, loading,
//! and each request's reply, whose threads take turns at running the engine's steps.

mod access;
mod answer;
mod body;
mod connection;
mod dialect;
mod error;
mod events;
mod metrics;
mod models;
mod page;
mod queue;
mod retrieval;
mod routes;
mod signals;

use std::{error::Error, net, pin::pin, sync::Arc, time::Duration};

pub use access::{Access, parse_host, parse_origin};
use body::Turns;
use metrics::Metrics;
use models::Models;
pub use models::{Catalog, Loaded, Offer, Recipe};
use queue::Queue;
pub use signals::termination;
use tokio::{net::TcpListener, runtime, sync::watch};

/// Why a model could not be loaded, or the server could not start.
pub type Failure = Box<dyn Error + Send + Sync>;

/// Templates and grammars recurse, so their threads get as much as a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// How a server behaves.
#[derive(Clone)]
pub struct Settings {
    /// Who may call it.
    pub access: Access,
    /// The most replies that may be running or waiting.
    pub queue: usize,
    /// How long a model stays loaded with no request.
    pub idle: Option<Duration>,
    /// The device's budget for all models together.
    pub memory_bytes: Option<u64>,
    /// How long a stream may be silent.
    pub keep_alive: Duration,
    /// How long a client may take to send its headers, or pause in sending a body or reading a response.
    pub patience: Duration,
    /// How far a client may fall behind its stream.
    pub unread_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            access: Access::default(),
            queue: 256,
            idle: None,
            memory_bytes: None,
            keep_alive: Duration::from_secs(10),
            patience: Duration::from_secs(30),
            unread_bytes: 8 << 20,
        }
    }
}

/// What the routes share.
struct Server {
    settings: Settings,
    models: Arc<Models>,
    queue: Queue,
    turns: Turns,
    metrics: Arc<Metrics>,
}

/// Answers on `listener`, and calls `ready` once the catalog's models have loaded. When `stop` comes it refuses new
/// requests, finishes those that it has, and returns.
pub fn serve(
    listener: net::TcpListener,
    catalog: Catalog,
    settings: Settings,
    ready: impl FnOnce(&[String]),
    stop: impl Future<Output = ()>,
) -> Result<(), Failure> {
    let mut runtime = runtime::Builder::new_current_thread();
    runtime.enable_all().thread_stack_size(STACK_BYTES).max_blocking_threads(settings.queue + 16);
    let runtime = runtime.build()?;
    let served = runtime.block_on(async {
        let metrics = Arc::new(Metrics::new());
        let models = Models::new(catalog, &settings, metrics.clone())?;
        let (queue, turns) = (Queue::new(settings.queue), Turns::new());
        let server = Arc::new(Server { settings, models, queue, turns, metrics });
        listener.set_nonblocking(true)?;
        let (listener, (closing, _)) = (TcpListener::from_std(listener)?, watch::channel(()));
        let accepting =
            connection::accept(listener, routes::router(&server), server.settings.patience, closing.clone());
        let accepting = tokio::spawn(accepting);

        let mut stop = pin!(stop);
        tokio::select! {
            biased;
            () = &mut stop => {}
            names = server.models.start() => {
                ready(&names?);
                stop.await;
            }
        }
        if server.queue.taken() > 0 {
            tracing::warn!("stopping once the replies in progress are finished; a second signal stops at once");
        }
        // It listens on meanwhile, so that a proxy is told to go elsewhere.
        server.queue.drain().await;
        accepting.abort();
        closing.send_replace(());
        closing.closed().await;
        Ok(())
    });
    // Only a load that nobody waits for can still be running.
    runtime.shutdown_timeout(Duration::from_secs(2));
    served
}
