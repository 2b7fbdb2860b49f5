//! Products in which a row meets several matrices: its experts, or one for each head.

use blueshift_formats::Stage;

use super::{Result, Scope};
use crate::{Bank, Groups, Op, Routing, Value, Weight};

/// The experts that each row has picked.
#[derive(Clone, Copy, Debug)]
pub struct Routes {
    experts: usize,
    numbers: Value,
    weights: Value,
}

impl Scope<'_> {
    /// Picks each row's experts, given a logit for each.
    pub fn route(&mut self, logits: Value, routing: Routing) -> Result<Routes> {
        let experts = logits.width;
        let Groups { count, kept, ranked_by } = routing.groups.unwrap_or(Groups { count: 1, kept: 1, ranked_by: 1 });
        self.require(experts <= Routing::MAX_EXPERTS, "a layer may have at most 1,024 experts")?;
        self.require(count > 0 && experts.is_multiple_of(count), "the experts must form equal groups")?;
        self.require((1..=count).contains(&kept), "a token must keep from one group of experts to all")?;
        self.require((1..=experts / count).contains(&ranked_by), "a group has too few experts to be ranked")?;
        self.require(
            (1..=experts / count * kept).contains(&routing.picks),
            "a token must pick from one expert to all",
        )?;
        let picks = self.push("route", 2 * routing.picks, Op::Route { logits, routing });
        let [numbers, weights] = self.mark(Stage::MoeRoute, picks).chunks();
        Ok(Routes { experts, numbers, weights })
    }

    /// Multiplies by the matrix of each picked expert, which `matrix` finds by its number: `[rows, picks, out]`.
    ///
    /// `x` is one input for all picks, or one for each.
    pub fn experts(
        &mut self,
        name: &str,
        x: Value,
        routes: Routes,
        matrix: impl Fn(&Scope, usize) -> Result<Weight>,
    ) -> Result<Value> {
        let weight = self.stack(routes.experts, matrix)?;
        assert!(
            [1, routes.numbers.width].contains(&(x.width / weight.cols())) && x.width.is_multiple_of(weight.cols())
        );
        let stride = if x.width == weight.cols() { 0 } else { weight.cols() };
        Ok(self.product(name, x, weight, Some(Bank { matrices: routes.experts, routes: Some(routes.numbers), stride })))
    }

    /// Adds up the results of a row's experts, each by its weight.
    pub fn mix(&mut self, x: Value, routes: Routes) -> Value {
        self.push("mix", x.width / routes.weights.width, Op::Mix { x, weights: routes.weights, add: None })
    }

    /// Multiplies each of `heads` heads by a matrix of its own. One narrower than a head takes its last elements.
    pub fn per_head(
        &mut self,
        name: &str,
        x: Value,
        heads: usize,
        matrix: impl Fn(&Scope, usize) -> Result<Weight>,
    ) -> Result<Value> {
        let (weight, stride) = (self.stack(heads, matrix)?, x.width / heads);
        assert!(x.width.is_multiple_of(heads) && weight.cols() <= stride);
        self.require(heads <= Routing::MAX_EXPERTS, "a layer may have at most 1,024 heads")?;
        let skipped = stride - weight.cols();
        let bank = Bank { matrices: heads, routes: None, stride };
        Ok(self.product(name, x.columns(skipped, x.width - skipped), weight, Some(bank)))
    }

    fn stack(&self, count: usize, matrix: impl Fn(&Scope, usize) -> Result<Weight>) -> Result<Weight> {
        let matrices = (0..count).map(|number| matrix(self, number)).collect::<Result<Vec<_>>>()?;
        let shape = |weight: &Weight| (weight.segments.len(), weight.rows(), weight.cols());
        assert!(matrices.iter().all(|weight| shape(weight) == shape(&matrices[0])), "the matrices must be alike");
        Ok(Weight { segments: matrices.into_iter().flat_map(|weight| weight.segments).collect() })
    }
}
