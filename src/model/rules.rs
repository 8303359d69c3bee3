//! The rules that the guarantees rest on, by name. A simulation lifts each in turn and must then
//! fail, which shows that it can see the fault that the rule prevents.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// An offset is committed only when all before it has a receipt.
    CommitAfterReceipt,
    /// A lane has one frame in flight. The broker stores what follows a frame that it refuses, and
    /// its last sequence id then hides the hole.
    OneFrameInFlight,
    /// A lane has more only once a commit says so.
    CommitBeforePipelining,
    /// The last sequence id of such a lane is not trusted: its frames are read back.
    ReadBackPipelined,
    /// Where many frames are in flight, one larger than any that its producer has had stored goes
    /// alone, so that a topic's size limit cannot reorder them.
    LargerFrameAlone,
    /// So does a chunk: a last one must not be stored without those before it.
    ChunkAlone,
    /// After a producer opens, a commit proves that the partition is ours before anything is sent.
    ClaimBeforeSending,
    /// A lost partition's unsent records are dropped, and its producers closed.
    DropWhenLost,
    /// Metadata committed with another offset starts a new generation: the group was reset.
    RenewOnOtherOffset,
    /// Another topic id starts a new generation, from the start of the log.
    RenewOnOtherTopic,
    /// Another target, routing or splitting starts a new generation.
    RenewOnOtherFingerprint,
    /// A record below the last sequence id that was not read back starts a new generation.
    RenewAtHole,
    /// A log that ends or diverges before our position starts a new generation.
    RenewOnRewoundLog,
    /// So does a record of a new leader epoch at or below a last sequence id.
    RenewOnEpochInLane,
    /// All is drained and committed before a new epoch's records are sent.
    CommitBeforeNewEpoch,
    /// The stored Pulsar partition count is kept until past all that may have been sent.
    KeepCountUntilPastLanes,
    /// A count below the stored one is asked for again: another member may have seen a later one.
    RecountBeforeShrinking,
    /// No frame straddles the last sequence id: the broker compares only its lowest id.
    SkipDuplicates,
    /// A last sequence id can fall, so records below it count only after a receipt of the same
    /// opening.
    ProveSkippedRecords,
    /// A partition's outputs have their receipts before it switches to or from dead letters.
    BarrierBetweenSides,
    /// All chunks but the last carry the previous sequence id.
    EarlyChunksKeepLastId,
    /// A producer is reopened after the first receipt, to see that the broker keeps a last sequence
    /// id.
    ProveDeduplication,
    /// Under `ATMOST_ONCE`, a frame waits until its offsets are committed.
    CommitBeforeSending,
    /// A record that must wait is set aside, so that other partitions' records pass it.
    ParkWaitingRecords,
    /// Its partition is then paused, or its records would fill all the room for parking.
    PauseLongWait,
    /// A target that gives no receipts holds only its share of the budget.
    ShareBudget,
    /// A partition that Kafka will not commit fails no other's commit.
    CommitFailsAlone,
    /// A producer that gets no receipt is given up.
    TimeOutReceipts,

    /// A table's task shuts out its former owner before it asks where its topics end.
    FenceBeforeReading,
    /// Its positions are in the transaction that has the rows and outputs of those records.
    PositionsWithOutputs,
    /// A local store that may have missed a delete, which compaction has removed, is discarded.
    StoreExpires,
    /// So is one whose place in the state topic has been cut off and written anew.
    StoreKeepsEpoch,
    /// A receipt for an offset that Kafka has given before shows that a topic has lost its end.
    ReceiptsOnlyGoOn,
    /// So does a group whose offsets are ahead of the state.
    GroupNotAheadOfState,
    /// So does an outbox without the last pack that the state knows of.
    OutboxHoldsLastPack,
    /// A sink acknowledges an entry only when Kafka has confirmed all of it, and all before it.
    AcknowledgeAfterReceipt,
    /// Under `EFFECTIVELY_ONCE`, only when their transaction is committed too.
    AcknowledgeAfterCommit,
    /// It never acknowledges the first chunk of a message that has not ended.
    AcknowledgeBeforeOpenChunks,
    /// Under `ATMOST_ONCE`, an entry waits until it is acknowledged.
    AcknowledgeBeforeSending,
    /// What a stored position covers is not written again: Pulsar may forget an acknowledgement.
    SkipStoredPosition,
    /// A stored position counts only if its entry is still there. Pulsar has no topic ids.
    ProveStoredPosition,
}

#[cfg(test)]
thread_local! {
    pub static LIFTED: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}

impl Rule {
    /// Always, outside the simulation.
    #[inline]
    pub fn holds(self) -> bool {
        #[cfg(test)]
        return LIFTED.get() != Some(self);
        #[cfg(not(test))]
        true
    }
}

/// The schedules that a simulation is to play: `SEED` alone, or so many as `SCHEDULES` says.
#[cfg(test)]
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse().expect("a number"));
    number("SEED").map_or(0..number("SCHEDULES").unwrap_or(usual), |seed| seed..seed + 1)
}
