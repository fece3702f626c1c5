//! `bifrons run --follow` without a server: live operation on a scratch store, fed by pipes or by another store.

use std::io::Write;

use bifrons::Result;
use bifrons::follow::{Following, Mirror};
use bifrons::live::Live;
use bifrons::output::Writer;
use futures::future::{pending, try_join_all};

use crate::destination::Failure;
use crate::pipe::Pipe;
use crate::signals::Interruptions;

/// What feeds a followed query.
pub struct Feeds {
    pub live: Live,
    pub pipes: Vec<Pipe>,
    pub mirror: Option<Mirror>,
}

impl Feeds {
    /// Writes each result at once, until the feeds end or the user interrupts.
    pub async fn follow(
        self,
        following: &mut Following,
        mut writer: Writer<&mut dyn Write>,
        mut interruptions: Interruptions,
    ) -> Result<(), Failure> {
        let mut feeding = std::pin::pin!(self.run());
        let has_ended = loop {
            tokio::select! {
                rows = following.next() => writer.follow(&rows?)?,
                outcome = &mut feeding => break outcome.map(|()| true)?,
                () = interruptions.next() => break false,
            }
        };
        while has_ended && let Some(rows) = following.next_stored().await? {
            writer.follow(&rows)?;
        }
        writer.finish()?;
        Ok(())
    }

    /// Ends with the pipes, and then closes every window. A store is followed without end if there are no pipes.
    async fn run(self) -> Result<()> {
        let Self { live, pipes, mirror } = self;
        let has_end = !pipes.is_empty() || mirror.is_none();
        let mirroring = async {
            match mirror {
                Some(mirror) => mirror.run(&live).await,
                None => pending().await,
            }
        };
        let piping = try_join_all(pipes.into_iter().map(|pipe| pipe.feed(live.clone())));
        tokio::select! {
            Err(error) = mirroring => return Err(error),
            outcome = piping, if has_end => drop(outcome?),
        }
        for stream in live.streams() {
            live.flush(&stream.name).await?;
        }
        live.settle().await;
        Ok(())
    }
}
