//! What adapters add to a product: workgroups for `A · x`, and a variant of its kernels that adds `B` times that.

use blueshift_graph::{Graph, Linear, Node};
use minijinja::{Value, context};

use super::{Lowering, is_site, norm_params};
use crate::{
    kernel::{Kernel, Resource},
    replay::Count,
    shelves::{OCTET, Site},
    step::Shape,
};

/// How products that stream get `A · x`. `mail.wgsl` explains the words.
#[derive(Clone, Copy)]
pub struct Mail {
    pub patience: Option<usize>,
    pub rows: usize,
    /// From one site's rows to the next one's. Mail that is waited for is emptied once a step, so sites cannot share it.
    stride: usize,
}

impl Mail {
    /// For products that stream up to `rows` rows.
    pub fn new(graph: &Graph, rows: usize, patience: Option<usize>) -> Self {
        let sites = graph.nodes.iter().filter(|node| is_site(&node.op)).count();
        let stride = if patience.is_some() { rows } else { 0 };
        Self { patience, rows: rows.max(sites * stride), stride }
    }

    fn equip(&self, kernel: Kernel) -> Kernel {
        let params = context! { patience => self.patience, mail_rows => self.rows };
        kernel.with(params).writes("mail", "atomic<u32>", Resource::Mail)
    }
}

/// A product's kernels, with or without adapters.
pub enum Variant {
    /// With the product's site, if it is one.
    Plain(Option<usize>),
    /// They read the site's shelf. A deterministic product has no other variant, and so runs this one `always`.
    Shelved { site: usize, shelf: Value, mail: Mail, always: bool },
}

impl Variant {
    /// Completes a tiled kernel.
    pub fn tiled(&self, kernel: Kernel) -> Kernel {
        let Self::Shelved { site, shelf, .. } = self else { return kernel };
        with_shelf(kernel, *site, shelf).reads("reduced", "vec4f", Resource::Reduced)
    }

    /// Completes a matvec of `blocks` workgroups a row, and counts those and any that post. A weight's first part has them.
    pub fn streaming(&self, mut kernel: Kernel, blocks: usize, is_first: bool) -> (Kernel, impl Count + use<>) {
        let mut posted = None;
        if let Self::Shelved { site, shelf, mail, .. } = self {
            kernel = mail.equip(with_shelf(kernel, *site, shelf));
            if is_first && mail.patience.is_some() {
                (kernel, posted) = (kernel.with(context! { blocks }), Some(*site));
            }
        }
        (kernel, move |step: &Shape| posted.map_or(0, |site| step.ranks(site)) + blocks)
    }

    /// A vector of the product, if it needs a binding of its own.
    pub fn unshelved<'a>(&self, vector: &'a Option<wgpu::Buffer>) -> Option<&'a wgpu::Buffer> {
        vector.as_ref().filter(|_| matches!(self, Self::Plain(_)))
    }

    /// One for the steps that run it, and zero for the others.
    pub fn runs(&self) -> impl Count + use<> {
        let (site, shelved) = match *self {
            Self::Plain(site) => (site, false),
            Self::Shelved { site, always, .. } => ((!always).then_some(site), true),
        };
        move |step: &Shape| site.is_none_or(|site| (step.ranks(site) > 0) == shelved).into()
    }
}

fn with_shelf(kernel: Kernel, site: usize, shelf: &Value) -> Kernel {
    kernel.with(context! { shelf => shelf.clone() }).reads("shelf", "vec4u", Resource::Shelf(site))
}

impl Lowering<'_> {
    /// Makes a product a site if it can be one, and gives its variants. `few` counts the rows of a step that streams.
    pub(super) fn variants(
        &mut self,
        node: &Node,
        linear: &Linear,
        vectors: [Option<wgpu::Buffer>; 2],
        few: impl Count + Copy,
    ) -> Vec<Variant> {
        if !is_site(&node.op) {
            return vec![Variant::Plain(None)];
        }
        let (site, mail, rows, capacity) = (self.sites.len(), self.mail, node.rows, self.capacity(node.rows));
        let shelf = self.sites.push_mut(Site::new(linear, vectors, site * mail.stride)).params(rows, capacity);
        let (x, threads) = (self.operand(linear.x), self.device.tuning.reduce_threads());
        let ahead =
            |template| with_shelf(Kernel::new(template), site, &shelf).with(context! { threads }).input_quads(&x);
        if mail.patience.is_none() {
            self.push(mail.equip(ahead("post")), move |step| [step.ranks(site), few(step), 1]);
        }
        if self.deterministic {
            return vec![Variant::Shelved { site, shelf, mail, always: true }];
        }
        let reduce = ahead("reduce").with(context! { norm => norm_params(linear.norm.as_ref()) });
        let reduce = reduce.writes("reduced", "f32", Resource::Reduced);
        self.push(reduce, move |step| [step.ranks(site) / OCTET, step.count(rows) - few(step), 1]);
        vec![Variant::Plain(Some(site)), Variant::Shelved { site, shelf, mail, always: false }]
    }
}
