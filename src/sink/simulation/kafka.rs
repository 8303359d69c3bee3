//! A Kafka topic of two partitions, and a producer that keeps order in each.

use std::collections::{HashMap, VecDeque};

use crate::convert::message::ConvertError;
use crate::model::{BadRecord, Properties};
use crate::sink::{Checkpoint, InputId, Output, Taken};

pub fn is_bad(number: u32) -> bool {
    number % 41 == 40
}

/// Only the broker finds that out.
pub fn is_refused(number: u32) -> bool {
    number % 97 == 96
}

#[derive(Default)]
pub struct Kafka {
    /// What `read_committed` shows.
    pub partitions: [Vec<u32>; 2],
    pub positions: HashMap<InputId, Checkpoint>,
    /// Of the transactional id.
    pub epoch: u32,
}

#[derive(Default)]
pub struct Producer {
    pub epoch: u32,
    /// Each number with its tag.
    pub queues: [VecDeque<(u32, usize)>; 2],
    pub uncommitted: Vec<u32>,
    pub unflushed_letters: Vec<u32>,
    /// For so many more writes, a schema is being fetched.
    pub waits: u8,
}

fn number(taken: &Taken<'_>) -> u32 {
    u32::from_be_bytes(
        taken.message.payload.and_then(|it| it.try_into().ok()).expect("a whole message"),
    )
}

impl Output for Producer {
    fn passes_over(&self, _: InputId, _: &Properties) -> bool {
        false
    }

    fn write(&mut self, _: InputId, taken: &Taken<'_>, tag: usize) -> Result<usize, ConvertError> {
        if let Some(left) = self.waits.checked_sub(1) {
            self.waits = left;
            return Err(ConvertError::Pending { waiting_for: None });
        } else if is_bad(number(taken)) {
            return Err(BadRecord::new("wrong_format", "it is bad").into());
        }
        self.queues[number(taken) as usize % 2].push_back((number(taken), tag));
        Ok(100)
    }

    fn write_letter(
        &mut self,
        _: InputId,
        taken: &Taken<'_>,
        _: &BadRecord,
    ) -> Result<(), ConvertError> {
        self.unflushed_letters.push(number(taken));
        Ok(())
    }
}
