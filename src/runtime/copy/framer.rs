//! Compresses sealed batches into frames. That is the largest cost of a record, so one large batch
//! at a time goes to a network thread while the worker fills the next.

use smallvec::{SmallVec, smallvec};

use super::events::{Event, Post, Task};
use crate::bridge::ProducerId;
use crate::wire::frame::{Envelope, Frame};
use crate::wire::{Batch, Compression, Compressor};

/// A smaller batch is compressed in about the time that it takes to wake a thread.
const WORTH_A_THREAD: usize = 64 << 10;

/// The frame of one batch, or the chunks of one message.
pub type Frames = SmallVec<[Frame; 1]>;

pub struct Framer {
    compressor: Compressor,
    /// For targets that must not get compressed frames.
    plain: Compressor,
    /// There is none while a batch is away, or where a second thread would not help.
    spare: Option<Box<Spare>>,
    away: Option<Away>,
    post: Post,
}

/// What goes to the other thread and comes back, so that its buffers are used again.
struct Spare {
    batch: Batch,
    compressor: Compressor,
}

impl Spare {
    fn new(codec: Compression) -> Box<Self> {
        Box::new(Self { batch: Batch::default(), compressor: Compressor::new(codec) })
    }
}

struct Away {
    producer: ProducerId,
    /// The same producer's later frames, which must not overtake it.
    behind: Vec<Frames>,
    _task: Task,
}

/// A batch that was away, come back as its frame.
pub struct Framed(Frame, Box<Spare>);

impl Framer {
    pub fn new(codec: Compression, post: Post) -> Self {
        let has_cores = std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        let spare = (has_cores && codec != Compression::None).then(|| Spare::new(codec));
        let (compressor, plain) = (Compressor::new(codec), Compressor::new(Compression::None));
        Self { compressor, plain, spare, away: None, post }
    }

    pub fn compressor(&mut self, is_plain: bool) -> &mut Compressor {
        if is_plain { &mut self.plain } else { &mut self.compressor }
    }

    /// Empties `batch`. Gives its frame now, or else through [`Self::come_back`].
    pub fn frame(
        &mut self,
        producer: ProducerId,
        batch: &mut Batch,
        envelope: Envelope<'_>,
        is_plain: bool,
    ) -> Option<Frames> {
        let is_worth_a_thread = !is_plain && batch.bytes() >= WORTH_A_THREAD;
        let Some(mut spare) = self.spare.take_if(|_| is_worth_a_thread) else {
            let frame = batch.seal(envelope, self.compressor(is_plain));
            return self.in_turn(producer, smallvec![frame]);
        };
        std::mem::swap(batch, &mut spare.batch);
        let Envelope { producer_id, producer_name, schema_version } = envelope;
        let (name, version) = (producer_name.to_owned(), schema_version.cloned());
        let task = self.post.spawn(async move {
            let (producer_name, schema_version) = (&*name, version.as_ref());
            let envelope = Envelope { producer_id, producer_name, schema_version };
            Event::Framed(Framed(spare.batch.seal(envelope, &mut spare.compressor), spare))
        });
        self.away = Some(Away { producer, behind: Vec::new(), _task: task });
        None
    }

    /// Gives the frames back now, or else through [`Self::come_back`].
    pub fn in_turn(&mut self, producer: ProducerId, frames: Frames) -> Option<Frames> {
        let Some(away) = self.away.as_mut().filter(|away| away.producer == producer) else {
            return Some(frames);
        };
        away.behind.push(frames);
        None
    }

    /// The frame and all that waited for it, in order.
    pub fn come_back(
        &mut self,
        Framed(frame, spare): Framed,
    ) -> (ProducerId, impl Iterator<Item = Frames> + use<>) {
        let Away { producer, behind, .. } = self.away.take().expect("a batch was away");
        self.spare = Some(spare);
        (producer, [smallvec![frame]].into_iter().chain(behind))
    }
}

#[cfg(test)]
mod tests {
    use slotmap::SlotMap;

    use super::*;
    use crate::model::{Key, Message, Properties};

    #[test]
    fn only_its_own_producers_frames_wait_for_a_batch_that_is_away() {
        let tokio = tokio::runtime::Runtime::new().unwrap();
        let (post, events) = Post::new(tokio.handle().clone());
        let mut framer = Framer::new(Compression::Lz4, post);
        framer.spare = Some(Spare::new(Compression::Lz4));
        let mut ids = SlotMap::<ProducerId, ()>::with_key();
        let (first, second) = (ids.insert(()), ids.insert(()));
        let mut frame = |producer, sequence_id, bytes| {
            let (payload, properties) = (vec![0; bytes], &Properties::default());
            let (key, payload) = (Key::Absent, Some(&payload[..]));
            let message = Message { key, payload, properties, event_time_ms: None, schema: None };
            let mut batch = Batch::default();
            batch.push(&message, sequence_id);
            let envelope = Envelope { producer_id: 1, producer_name: "p", schema_version: None };
            let frames = framer.frame(producer, &mut batch, envelope, false);
            assert_eq!(batch.messages(), 0);
            frames.map(|frames| frames[0].lowest_sequence_id)
        };
        assert_eq!(frame(first, 1, 10), Some(1));
        assert_eq!(frame(first, 2, WORTH_A_THREAD), None);
        assert_eq!(frame(first, 3, 10), None);
        assert_eq!(frame(second, 7, WORTH_A_THREAD), Some(7));
        assert_eq!(frame(first, 4, WORTH_A_THREAD), None);

        let Ok(Event::Framed(framed)) = events.recv() else { panic!("no frame came back") };
        let (producer, frames) = framer.come_back(framed);
        assert_eq!(producer, first);
        assert_eq!(frames.map(|it| it[0].lowest_sequence_id).collect::<Vec<_>>(), [2, 3, 4]);
    }
}
