//! What the driver has compiled, to be kept from one process to the next. Only Vulkan hands that over.

use crate::Device;

impl Device {
    /// A file name for it, if this device has such a cache.
    pub fn pipeline_cache_name(&self) -> Option<String> {
        let has_cache = self.raw.features().contains(wgpu::Features::PIPELINE_CACHE);
        wgpu::util::pipeline_cache_key(&self.raw.adapter_info()).filter(|_| has_cache)
    }

    /// Starts the cache. What another driver or another version left is ignored.
    ///
    /// # Safety
    /// `data` must be what [`pipeline_cache`](Self::pipeline_cache) gave, unchanged.
    pub unsafe fn start_pipeline_cache(&mut self, data: Option<&[u8]>) {
        let descriptor = wgpu::PipelineCacheDescriptor { label: None, data, fallback: true };
        // SAFETY: the caller vouches for the data.
        let started = self.unawaited("a cache", || Ok(unsafe { self.raw.create_pipeline_cache(&descriptor) }));
        self.pipeline_cache = started.ok();
    }

    /// All that is in the cache.
    pub fn pipeline_cache(&self) -> Option<Vec<u8>> {
        self.pipeline_cache.as_ref()?.get_data()
    }
}
