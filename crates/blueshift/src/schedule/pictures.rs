//! A job's pictures. Their vectors are asked for when a step is about to read them, and dropped once it has. So a picture
//! that is in the cache never meets the tower.

use std::{
    ops::Range,
    sync::{Arc, atomic::AtomicBool},
};

use blueshift_graph::{Row, Step, Token};

use super::{JobId, Scheduler};
use crate::{
    Result,
    cache::Stamp,
    picture::Fitted,
    vision::{Placed, position},
};

pub struct Pictures {
    placed: Vec<Placed>,
    pub stamps: Arc<[Stamp]>,
    /// For each, `[tokens, width]` while it is being read.
    vectors: Vec<Option<Arc<Vec<f32>>>>,
    /// The one whose vectors the next rows lack.
    awaited: Option<usize>,
}

impl Pictures {
    pub fn new(placed: Vec<Placed>) -> Self {
        let (stamps, vectors) = (placed.iter().map(Placed::stamp).collect(), vec![None; placed.len()]);
        Self { placed, stamps, vectors, awaited: None }
    }

    /// The numbers of those that have tokens among `indices`.
    fn among(&self, indices: &Range<usize>) -> Range<usize> {
        let first = self.placed.partition_point(|picture| picture.tokens.end <= indices.start);
        first..self.placed.partition_point(|picture| picture.tokens.start < indices.end)
    }

    /// Whether these rows have their vectors. If not, those are awaited.
    pub fn cover(&mut self, indices: &Range<usize>) -> bool {
        self.awaited = self.among(indices).find(|&number| self.vectors[number].is_none());
        self.awaited.is_none()
    }

    /// Adds a row that is covered to a step.
    pub fn add_row(&self, step: &mut Step, token: Token, index: usize) {
        let vector = self.among(&(index..index + 1)).next().map(|number| {
            let (tokens, all) = (&self.placed[number].tokens, self.vectors[number].as_ref().expect("it is covered"));
            let (first, width) = (step.vectors.len(), all.len() / tokens.len());
            step.vectors.extend_from_slice(&all[(index - tokens.start) * width..][..width]);
            first
        });
        step.rows.push(Row { token, index: index as u32, position: position(&self.placed, index), vector });
    }

    /// Drops the vectors of those that end within the first `len` tokens.
    pub fn pass(&mut self, len: usize) {
        let passed = self.among(&(len..len)).start;
        self.vectors[..passed].fill(None);
        self.awaited = self.awaited.filter(|&number| number >= passed);
    }

    fn awaited(&self) -> Option<&Arc<Fitted>> {
        self.awaited.map(|number| &self.placed[number].pixels)
    }
}

impl Scheduler {
    /// The picture that a job waits for, and the flag that its cancellation sets. A job that is stalled may be behind any
    /// other, whose own caller need not be at work.
    pub fn awaited_picture(&self, id: JobId) -> Option<(Arc<Fitted>, Arc<AtomicBool>)> {
        let own = self.jobs.get(&id)?;
        let mut jobs = [own].into_iter().chain(self.jobs.values().filter(|_| own.is_stalled));
        Some((jobs.find_map(|job| job.pictures.awaited())?.clone(), own.interrupt.clone()))
    }

    /// Gives a picture's vectors to each job that waits for them, or ends those with the error.
    pub fn supply(&mut self, picture: &Fitted, vectors: Result<Arc<Vec<f32>>>) {
        let mut failed = Vec::new();
        for (&id, job) in &mut self.jobs {
            let Pictures { placed, vectors: own, awaited, .. } = &mut job.pictures;
            match (awaited.take_if(|number| placed[*number].pixels.digest == picture.digest), &vectors) {
                (Some(number), Ok(vectors)) => own[number] = Some(vectors.clone()),
                (Some(_), Err(error)) => failed.push((id, error)),
                (None, _) => {}
            }
        }
        failed.into_iter().for_each(|(id, error)| self.end(id, Err(error.clone())));
    }
}
