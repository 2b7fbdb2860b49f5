//! A server within the test's process, on tiny models whose steps and loads the test can hold back.

use std::{
    net::TcpListener,
    ops::Deref,
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread::{self, JoinHandle},
};

use blueshift::{Device, Loader, Source};
use blueshift_graph::{Backend, BackendError, Step, Ticket};
use blueshift_server::{Catalog, Failure, Loaded, Offer, Recipe, Settings, serve};
use blueshift_testkit::Meddler;
use blueshift_testkit::case;
use tokio::sync::oneshot;

use super::{ENDLESS, client::Client, eventually};

pub struct Running {
    client: Client,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    /// It answers at once, though its models may still be loading.
    pub fn spawn(catalog: Catalog, settings: Settings) -> Self {
        let (listener, (stop, stopped)) = (TcpListener::bind("127.0.0.1:0").unwrap(), oneshot::channel());
        let client = Client::new(listener.local_addr().unwrap());
        let run = move || serve(listener, catalog, settings, |_| {}, async { _ = stopped.await }).unwrap();
        Self { client, stop: Some(stop), thread: Some(thread::spawn(run)) }
    }

    pub fn start(catalog: Catalog, settings: Settings) -> Self {
        let server = Self::spawn(catalog, settings);
        eventually(|| server.get("/health").status == 200);
        server
    }

    /// With one model, called `tiny`.
    pub fn tiny(settings: Settings) -> (Self, Tiny) {
        let tiny = Tiny::new();
        (Self::start(Catalog::Named(vec![tiny.offer("tiny")]), settings), tiny)
    }

    /// As SIGTERM does.
    pub fn stop(&mut self) {
        self.stop = None;
    }
}

impl Deref for Running {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// A server returns only once all its work has ended, so each test also shows that none is left.
impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
        if let Some(thread) = self.thread.take().filter(|_| !thread::panicking()) {
            eventually(|| thread.is_finished());
            thread.join().unwrap();
        }
    }
}

/// Lets so many through, and holds up the rest.
#[derive(Clone)]
pub struct Valve(Arc<(Mutex<Flow>, Condvar)>);

struct Flow {
    allowed: usize,
    arrived: usize,
}

impl Valve {
    fn new() -> Self {
        Self(Arc::new((Flow { allowed: usize::MAX, arrived: 0 }.into(), Condvar::new())))
    }

    pub fn allow(&self, count: usize) {
        self.flow().allowed = count;
        self.0.1.notify_all();
    }

    pub fn open(&self) {
        self.allow(usize::MAX);
    }

    /// How many have passed or are waiting to.
    pub fn arrived(&self) -> usize {
        self.flow().arrived
    }

    fn pass(&self) {
        let mut flow = self.flow();
        flow.arrived += 1;
        self.0.1.wait_while(flow, |flow| flow.allowed == 0).unwrap().allowed -= 1;
    }

    fn flow(&self) -> MutexGuard<'_, Flow> {
        self.0.0.lock().unwrap()
    }
}

#[derive(Clone)]
pub struct Tiny {
    pub steps: Valve,
    pub loads: Valve,
    pub context: usize,
    /// Where the next load goes.
    pub device: Arc<Mutex<Device>>,
}

impl Tiny {
    pub fn new() -> Self {
        Self { steps: Valve::new(), loads: Valve::new(), context: ENDLESS + 100, device: Arc::new(Device::Cpu.into()) }
    }

    pub fn offer(&self, name: &str) -> Offer {
        Offer { name: name.into(), adapters: Vec::new(), recipe: Box::new(self.clone()) }
    }

    /// Offers it under several names, each a model of its own that loads on request.
    pub fn listed(&self, names: &'static [&str]) -> Catalog {
        let tiny = self.clone();
        Catalog::Listed(Arc::new(move || Ok(names.iter().map(|name| tiny.offer(name)).collect())))
    }
}

impl Recipe for Tiny {
    fn loader(&self) -> Result<Loader, Failure> {
        let files = case("llama").files().into_iter().map(|(name, bytes)| (name, Arc::unwrap_or_clone(bytes)));
        let (device, steps) = (self.device.lock().unwrap().clone(), self.steps.clone());
        let loader = Loader::new(Source::files(files)).device(device).threads(1).context(self.context);
        Ok(loader.wrap_backend(move |backend| steps.clone().around(backend)))
    }

    fn load(&self, loader: &Loader) -> Result<Loaded, Failure> {
        self.loads.pass();
        Ok(Loaded { model: loader.load()?, draft: None })
    }
}

impl Meddler for Valve {
    fn submit(&mut self, inner: &mut dyn Backend, step: &Step) -> Result<Ticket, BackendError> {
        self.pass();
        inner.submit(step)
    }
}
