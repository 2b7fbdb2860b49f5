//! Runs a step with stops between its nodes. The kernels are those of any other step.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use crate::{BackendError, Outcome, Part, Pause, Step};

type Result<T> = std::result::Result<T, BackendError>;

/// Is shown a node's result, `[rows, width]`. If it says that it has changed the values, later nodes read those.
pub type See<'a> = &'a mut dyn FnMut(usize, &mut [f32]) -> bool;

/// What is wanted of a step besides its outcomes. By default that is nothing.
#[derive(Default)]
pub struct Watch<'a> {
    /// The nodes whose results are shown, each with the number of its values.
    pub nodes: BTreeMap<usize, usize>,
    /// Who is shown them.
    pub see: Option<See<'a>>,
    /// Times the nodes of a [profiled](Step::is_profiled) step, on a device with no clock of its own.
    pub clock: Option<fn() -> Duration>,
    /// Receives the kernels of such a step.
    pub launches: Vec<Launch>,
}

/// One run of a kernel.
#[derive(Clone, Debug)]
pub struct Launch {
    /// What it served. Sampling counts as the node after the last.
    pub node: usize,
    /// Its name and variant.
    pub kernel: String,
    /// Why it was chosen, if there was a choice.
    pub why: &'static str,
    /// How long it took.
    pub time: Duration,
    /// Whether that is by the device's own clock.
    pub is_stamped: bool,
}

impl Watch<'_> {
    /// Runs a whole step on one part.
    pub async fn step(&mut self, part: &mut dyn Part, step: &Step, nodes: usize) -> Result<Vec<Outcome>> {
        part.begin(step)?;
        self.run(part, step, 0..nodes, None).await?;
        self.conclude(part, step).await
    }

    /// Starts some nodes, with a pause after each if there is one.
    pub(crate) async fn run(
        &mut self,
        part: &mut dyn Part,
        step: &Step,
        nodes: Range<usize>,
        pause: Option<Pause>,
    ) -> Result<()> {
        let (mut next, stops_always) = (nodes.start, pause.is_some() || step.is_profiled && !part.has_clock());
        for node in nodes.clone() {
            if stops_always || self.nodes.contains_key(&node) {
                let began = self.now();
                part.run(step, next..node + 1)?;
                self.after(part, step, node, began).await?;
                next = node + 1;
            }
            if let Some(pause) = pause {
                pause().await;
            }
        }
        part.run(step, next..nodes.end)
    }

    /// Attends to a node that was started at `began`.
    pub(crate) async fn after(&mut self, part: &mut dyn Part, step: &Step, node: usize, began: Duration) -> Result<()> {
        if step.is_profiled && !part.has_clock() {
            part.read(node, 0).await?;
            self.account(part, began).await?;
        }
        if let Some((&len, see)) = self.nodes.get(&node).filter(|&&len| len > 0).zip(self.see.as_mut()) {
            let mut values = part.read(node, len).await?;
            if see(node, &mut values) {
                part.write(node, &values)?;
            }
        }
        Ok(())
    }

    /// Draws, once the last node has been started.
    pub(crate) async fn conclude(&mut self, part: &mut dyn Part, step: &Step) -> Result<Vec<Outcome>> {
        let began = self.now();
        let outcomes = part.conclude(step).await?;
        if step.is_profiled {
            self.account(part, began).await?;
        }
        Ok(outcomes)
    }

    /// Takes over a part's launches. The host's clock cannot tell those of one node apart, so they count as one.
    pub(crate) async fn account(&mut self, part: &mut dyn Part, began: Duration) -> Result<()> {
        let (time, mut launches) = (self.now().saturating_sub(began), part.launches().await?);
        if !part.has_clock() {
            let kernel = Vec::from_iter(launches.iter().map(|launch| launch.kernel.as_str())).join(" + ");
            let main = launches.iter().rfind(|launch| !launch.why.is_empty()).or(launches.last());
            launches = Vec::from_iter(main.map(|main| Launch { kernel, time, ..*main }));
        }
        self.launches.extend(launches);
        Ok(())
    }

    pub(crate) fn now(&self) -> Duration {
        self.clock.map(|clock| clock()).unwrap_or_default()
    }
}
