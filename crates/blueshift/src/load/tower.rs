//! Finds a model's vision tower while the model loads, and puts it on the model's device when a picture comes.

use std::{collections::BTreeMap, sync::Arc};

use blueshift_formats::{Config, Sight, Tower};

use super::{Files, Loader, Source, gpu::Gpu};
use crate::{
    Device, DeviceInfo, DeviceKind, Error, ErrorKind, KvType, Result,
    memory::Meters,
    vision::{Blueprint, Encoders, Vision},
};

/// What it takes to open and load a tower later.
pub struct TowerLoader {
    /// The model's, less its files.
    loader: Loader,
    sight: Sight,
    hidden: usize,
    /// The `mmproj` file that is still to be opened, or why there is no tower.
    late: Result<Source>,
}

impl Loader {
    /// For a model whose family sees. A tower that is absent or faulty does not keep it from text, and is the error of
    /// each picture.
    pub(super) async fn vision(&self, files: &Files, config: Option<&Config>) -> Option<Vision> {
        let (sight, hidden) =
            config.filter(|own| own.embedder.is_none()).and_then(|own| Some((own.sight?, own.hidden)))?;
        let remedy = match files {
            Files::Folder(_) => "use a Hugging Face folder that has one",
            Files::Gguf(_) if cfg!(feature = "native") => "put its mmproj file beside it, or name that",
            Files::Gguf(_) => "give it its mmproj file",
        };
        let absent = format!("the model has no vision tower, so it cannot see pictures; {remedy}");
        let late = self.source.find_mmproj(files).ok_or_else(|| Error::new(ErrorKind::Unsupported, absent));
        let source = Files::Folder(Arc::new(BTreeMap::<_, Arc<Vec<u8>>>::new())).into();
        // The few keys of a picture are not worth any loss.
        let kv_type = if self.kv_type == KvType::Q8_0 { KvType::F16 } else { self.kv_type };
        let mut loader = TowerLoader { loader: Self { source, kv_type, ..self.clone() }, sight, hidden, late };

        let opened = match (&loader.late, files) {
            (Ok(mmproj), _) if mmproj.is_named() => None,
            (Ok(mmproj), _) => Some(loader.open_mmproj(mmproj).await),
            (Err(_), Files::Folder(folder)) => {
                let tower = Tower::from_folder(&**folder).await.map_err(Error::formats).transpose();
                tower.map(|tower| loader.describe(tower?))
            }
            _ => None,
        };
        let blueprint = opened.and_then(|opened| opened.map_err(|error| loader.late = Err(error)).ok());
        let vision = Vision::new(loader);
        blueprint.into_iter().for_each(|blueprint| _ = vision.blueprint.set(blueprint));
        Some(vision)
    }
}

impl Vision {
    /// Whether there is a tower, as far as is known with nothing more downloaded.
    pub(super) fn is_present(&self) -> bool {
        self.blueprint.get().is_some() || self.loader.late.is_ok()
    }
}

impl TowerLoader {
    /// Has the tower run where the model does.
    pub(super) fn follow(&mut self, device: &DeviceInfo) {
        if device.kind == DeviceKind::Cpu {
            self.loader.device = Device::Cpu;
        }
    }

    fn describe(&self, tower: Tower) -> Result<Blueprint> {
        Blueprint::new(tower, self.sight, self.hidden, self.loader.image_tokens)
    }

    async fn open_mmproj(&self, mmproj: &Source) -> Result<Blueprint> {
        let opened = match mmproj.open(&self.loader.report)? {
            Files::Gguf(parts) => Tower::from_mmproj(&parts).await.map_err(Error::formats),
            Files::Folder(_) => Err(Error::new(ErrorKind::Input, "an mmproj is a GGUF file, and this is a folder")),
        };
        opened.and_then(|tower| self.describe(tower)).map_err(|error| error.about(&mmproj.name()))
    }

    /// Opens the `mmproj` file that has a name, and so may have to be downloaded.
    #[cfg(feature = "native")]
    pub fn open_late(&self) -> Result<Blueprint> {
        pollster::block_on(self.open_mmproj(&self.late.clone()?))
    }

    /// Files that are given have been opened with the model.
    #[cfg(not(feature = "native"))]
    pub fn open_late(&self) -> Result<Blueprint> {
        Err(self.late.clone().expect_err("a tower that is there has been opened"))
    }

    /// The blocks' steps should hold so many `patches`, and their limits say if they do.
    pub async fn load(&self, blueprint: &Blueprint, patches: usize, meters: &[Meters; 2]) -> Result<Encoders> {
        let (loader, [blocks, mergers]) = (&self.loader, &blueprint.graphs);
        let gpu = Gpu::open(&loader.device, loader.gpu_baseline).await?;
        let load = async |graph, rows, meters| loader.encoder(gpu.as_ref(), graph, rows, meters, &mut |_| {}).await;
        Ok(Encoders {
            blocks: load(blocks, patches, &meters[0]).await?,
            mergers: load(mergers, Encoders::MERGED_AT_ONCE, &meters[1]).await?,
            positions: blueprint.positions.0.to_f32().await.map_err(|error| Error::read(&error))?,
        })
    }
}
