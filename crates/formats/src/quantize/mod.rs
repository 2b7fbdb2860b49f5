//! Chooses a type for each tensor, and gives a view of it in that type.

mod encoded;
mod roles;

use std::collections::BTreeSet;

use roles::Role;

use crate::{Checkpoint, DType, Raw, Tensor, table::Tensors};

/// The types that are asked for. Both must be ones that [`DType::encode`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mix {
    /// For most matrices.
    pub main: DType,
    /// For the head, and for the values' and the down matrix of about half the layers.
    pub precise: DType,
}

/// Where the tensors go, which limits their types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// A back end. The types are GGUF's, but what is already quantised is only ever made smaller.
    Memory,
    /// Rows are whole blocks, and vectors are F32.
    Gguf,
    /// A row of Q4_K may end in a partial block. A mix with Q4_K gives only what Doppler reads: Q4_K, Q6_K and floats.
    Rdrr,
}

/// The choice of types for one model.
#[derive(Clone, Debug)]
pub struct Quantizer {
    mix: Option<Mix>,
    target: Target,
    threads: usize,
    is_tied: bool,
    /// The roles and layers that get the precise type.
    favoured: BTreeSet<(Role, usize)>,
    /// The stacks that are left alone. A tensor that is in none is a stack of its own.
    kept: BTreeSet<String>,
}

impl Quantizer {
    /// For a model with these tensors. With no `mix`, each keeps its type if the target can hold it.
    pub fn new(tensors: &mut dyn Iterator<Item = (&str, &Tensor)>, mix: Option<Mix>, target: Target) -> Self {
        let mut roles = BTreeSet::new();
        roles.extend(tensors.map(|(name, tensor)| (Role::of(name, tensor), roles::layer(name).unwrap_or(0))));
        let mut favoured = BTreeSet::new();
        for role in [Role::Values, Role::Down] {
            // As in llama.cpp's files of the same names: the first and last eighth, and every third between them.
            let layers = || roles.range((role, 0)..=(role, usize::MAX));
            let count = layers().count();
            let is_favoured = |i: usize| i < count / 8 || i >= 7 * count / 8 || (i - count / 8) % 3 == 2;
            favoured.extend(layers().enumerate().filter(|&(i, _)| is_favoured(i)).map(|(_, &place)| place));
        }
        let is_tied = roles.iter().all(|&(role, _)| role != Role::Head);
        Self { mix, target, threads: 1, is_tied, favoured, kept: BTreeSet::new() }
    }

    /// Spreads each large read over up to so many threads. Wasm has none.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: threads.max(1), ..self }
    }

    /// Leaves a module such as `lm_head`, `layers.0` or `layers.*.self_attn` alone, and says whether there is one.
    /// Experts are kept by the stack, and a tied head is the embedding.
    #[must_use]
    pub fn keep(&mut self, checkpoint: &Checkpoint, module: &str) -> bool {
        let means_embedding = self.is_tied && roles::is_within("lm_head.weight", module);
        let mut is_found = false;
        for (name, tensor) in checkpoint.tensors() {
            if roles::is_within(name, module) || means_embedding && Role::of(name, tensor) == Role::Embedding {
                self.kept.insert(roles::stack(name));
                is_found = true;
            }
        }
        is_found
    }

    /// The tensor in the type that is chosen for it, encoded when it is read. One that has that type is unchanged.
    ///
    /// Reading fails with [`InvalidData`](std::io::ErrorKind::InvalidData), and the name, if a weight does not fit.
    pub fn apply(&self, name: &str, tensor: Tensor) -> Tensor {
        let dtype = self.choose(name, &tensor);
        if dtype == tensor.dtype || tensor.data.size() == 0 {
            return tensor;
        }
        encoded::encoded(name, tensor, dtype, self.threads)
    }

    fn choose(&self, name: &str, tensor: &Tensor) -> DType {
        let (stored, role, cols) = (tensor.dtype, Role::of(name, tensor), tensor.shape.last().copied().unwrap_or(1));
        if role == Role::Vector && self.target == Target::Gguf {
            return DType::F32;
        }
        let Some(mix) = self.mix.filter(|_| !self.kept.contains(&roles::stack(name))) else {
            return if self.holds(stored, cols) { stored } else { DType::F16 };
        };
        let is_packed = stored.block_len() > 1;
        let chosen = match role {
            Role::Vector | Role::Delicate if mix.main == DType::F32 => DType::F32,
            Role::Vector | Role::Delicate if is_packed && self.target != Target::Memory => DType::F32,
            Role::Vector | Role::Delicate => stored,
            _ => {
                let half = if stored == DType::BF16 { stored } else { DType::F16 };
                self.matrix_type(mix, role, roles::layer(name).unwrap_or(0), cols).unwrap_or(half)
            }
        };
        let is_no_gain = is_packed && mix.main.is_quantized() && stored.bytes(cols) <= chosen.bytes(cols);
        if is_no_gain && self.target == Target::Memory { stored } else { chosen }
    }

    /// The wanted type, or the next best whose blocks fill a row, if there is one.
    fn matrix_type(&self, mix: Mix, role: Role, layer: usize, cols: usize) -> Option<DType> {
        let is_head = role == Role::Head || role == Role::Embedding && self.is_tied;
        let wanted = if is_head || self.favoured.contains(&(role, layer)) { mix.precise } else { mix.main };
        let fallback = match wanted {
            // Doppler has no small blocks, and the head loses too much in four bits.
            _ if self.target == Target::Rdrr && mix.main == DType::Q4_K => (!is_head).then_some(DType::Q4_K),
            DType::Q4_K => Some(DType::Q5_0),
            DType::Q5_K => Some(DType::Q5_1),
            DType::Q6_K => Some(DType::Q8_0),
            _ => None,
        };
        [Some(wanted), fallback].into_iter().flatten().find(|&dtype| self.holds(dtype, cols))
    }

    fn holds(&self, dtype: DType, cols: usize) -> bool {
        let is_foreign = dtype == DType::FP8 && self.target == Target::Gguf;
        !is_foreign && (cols.is_multiple_of(dtype.block_len()) || dtype == DType::Q4_K && self.target == Target::Rdrr)
    }

    fn apply_to_all(&self, tensors: &mut Tensors) {
        tensors.iter_mut().for_each(|(name, tensor)| *tensor = self.apply(name, tensor.clone()));
    }
}

impl Checkpoint {
    /// The same model with every tensor in the type that `quantizer` chooses. Nothing is read yet.
    pub fn quantized(mut self, quantizer: &Quantizer) -> Self {
        quantizer.apply_to_all(&mut self.tensors);
        self
    }
}

impl Raw {
    /// As [`Checkpoint::quantized`].
    pub fn quantized(mut self, quantizer: &Quantizer) -> Self {
        quantizer.apply_to_all(&mut self.tensors);
        self
    }
}
