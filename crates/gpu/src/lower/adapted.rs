//! What adapters add to a product: a dispatch for `A · x` before it, and a variant of its kernels that adds `B` times that.

use blueshift_graph::{Linear, Node};
use minijinja::{Value, context};

use super::{Lowering, is_site, norm_params};
use crate::{
    kernel::{Kernel, Resource},
    replay::Count,
    shelves::{OCTET, Site},
    step::Shape,
};

/// A product's kernels, with or without adapters.
pub struct Variant {
    /// The number of the site and its parameters, if they read its shelf.
    shelf: Option<(usize, Value)>,
    /// The site, if it has both variants. A step then runs the one with the shelf only if it needs to.
    rivalry: Option<usize>,
}

impl Variant {
    pub fn equip(&self, kernel: Kernel) -> Kernel {
        let Some((site, shelf)) = &self.shelf else { return kernel };
        with_shelf(kernel, *site, shelf).reads("reduced", "vec4f", Resource::Reduced)
    }

    /// A vector of the product, if it needs a binding of its own.
    pub fn unshelved<'a>(&self, vector: &'a Option<wgpu::Buffer>) -> Option<&'a wgpu::Buffer> {
        vector.as_ref().filter(|_| self.shelf.is_none())
    }

    /// One for the steps that run it, and zero for the others.
    pub fn runs(&self) -> impl Count + use<> {
        let (rivalry, shelved) = (self.rivalry, self.shelf.is_some());
        move |step: &Shape| rivalry.is_none_or(|site| (step.ranks(site) > 0) == shelved).into()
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
            return vec![Variant { shelf: None, rivalry: None }];
        }
        let (site, rows, capacity) = (self.sites.len(), node.rows, self.capacity(node.rows));
        let shelf = self.sites.push_mut(Site::new(&linear.weight, vectors)).params(rows, capacity);
        let params =
            context! { threads => self.device.tuning.reduce_threads(), norm => norm_params(linear.norm.as_ref()) };
        let reduce = with_shelf(Kernel::new("reduce"), site, &shelf).with(params);
        let reduce = reduce.input_quads(&self.operand(linear.x)).writes("reduced", "f32", Resource::Reduced);
        self.push(reduce.clone().with(context! { each => 1 }), move |step| [step.ranks(site), few(step), 1]);
        if self.deterministic {
            return vec![Variant { shelf: Some((site, shelf)), rivalry: None }];
        }
        let reduce = reduce.with(context! { each => OCTET });
        self.push(reduce, move |step| [step.ranks(site) / OCTET, step.count(rows) - few(step), 1]);
        [None, Some((site, shelf))].map(|shelf| Variant { shelf, rivalry: Some(site) }).into()
    }
}
