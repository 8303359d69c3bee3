//! Batches into frames. One large batch at a time is compressed on another thread, and the others
//! in place.

use smallvec::{SmallVec, smallvec};

use super::producer::Identity;
use super::{Bridge, Command, ProducerId};
use crate::wire::frame::Frame;
use crate::wire::{Batch, Compression, Compressor, SchemaVersion};

/// The frame of one batch, or the chunks of one message.
pub(super) type Frames = SmallVec<[Frame; 1]>;

#[derive(Default)]
pub(super) struct Framer {
    compressors: Compressors,
    /// The last job, whose buffers are used again.
    spare: Option<Box<CompressionJob>>,
    /// The producer whose batch is away, and its later frames, which must not overtake it.
    away: Option<(ProducerId, Vec<Frames>)>,
}

/// One for each codec in use.
#[derive(Default)]
struct Compressors(Vec<(Compression, Compressor)>);

impl Compressors {
    fn of(&mut self, codec: Compression) -> &mut Compressor {
        let known = self.0.iter().position(|it| it.0 == codec).unwrap_or_else(|| {
            self.0.push((codec, Compressor::new(codec)));
            self.0.len() - 1
        });
        &mut self.0[known].1
    }
}

impl Framer {
    pub fn compressor(&mut self, codec: Compression) -> &mut Compressor {
        self.compressors.of(codec)
    }
}

#[derive(Default, derive_more::Debug)]
#[debug("CompressionJob")]
pub struct CompressionJob {
    batch: Batch,
    compressors: Compressors,
    order: Option<(Compression, Identity, Option<SchemaVersion>)>,
    frame: Option<Frame>,
}

impl CompressionJob {
    pub fn run(&mut self) {
        self.frame = self.order.take().map(|(codec, identity, version)| {
            self.batch.seal(identity.envelope(version.as_ref()), self.compressors.of(codec))
        });
    }
}

impl Bridge {
    /// Empties the producer's batch, which has just been sealed.
    pub(super) fn frame(&mut self, id: ProducerId) {
        let (producer, framer) = (&mut self.producers[id], &mut self.framer);
        let codec = self.targets[producer.target.0].compression();
        let is_large = producer.batch.bytes() >= self.limits.compression_job_bytes;
        if !is_large || framer.away.is_some() {
            let envelope = producer.identity.envelope(producer.version.as_ref());
            let frame = producer.batch.seal(envelope, framer.compressor(codec));
            return self.queue_in_turn(id, smallvec![frame]);
        }
        let mut job = framer.spare.take().unwrap_or_default();
        std::mem::swap(&mut producer.batch, &mut job.batch);
        job.order = Some((codec, producer.identity.clone(), producer.version.clone()));
        framer.away = Some((id, Vec::new()));
        self.commands.push_back(Command::Compress(job));
    }

    pub(super) fn queue_in_turn(&mut self, id: ProducerId, frames: Frames) {
        match &mut self.framer.away {
            Some((producer, behind)) if *producer == id => behind.push(frames),
            _ => self.queue(id, frames),
        }
    }

    pub(super) fn compressed(&mut self, mut job: Box<CompressionJob>) {
        let (id, behind) = self.framer.away.take().expect("a batch was away");
        self.queue(id, smallvec![job.frame.take().expect("the job has run")]);
        behind.into_iter().for_each(|frames| self.queue(id, frames));
        self.framer.spare = Some(job);
    }
}
