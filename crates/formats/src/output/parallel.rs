//! Formats rows on all cores, where the text of each depends on no other.
//!
//! Workers take turns to pull a slice of rows, and each queues a place for its text before it formats that. The
//! caller's thread writes the texts in the order of their places.

use std::io::Write;
use std::sync::mpsc;
use std::thread;

use arrow::datatypes::Schema;
use arrow::record_batch::RecordBatch;
use parking_lot::Mutex;

use super::{OutputFormat, SLICE_ROWS, WriteError, Writer, send};
use crate::THREADS;

impl<W: Write> Writer<W> {
    /// Writes all batches, each as soon as it can, and counts their rows. It stops at the first error.
    pub fn write_all<E: From<WriteError> + Send>(
        &mut self,
        batches: impl Iterator<Item = Result<RecordBatch, E>> + Send,
    ) -> Result<u64, E> {
        let mut rows = 0;
        let mut batches = batches.inspect(|batch| rows += batch.as_ref().map_or(0, RecordBatch::num_rows));
        match self.format {
            OutputFormat::JsonLines | OutputFormat::Csv => self.write_on_all_cores(batches)?,
            _ => batches.try_for_each(|batch| Ok::<_, E>(self.write(&batch?)?))?,
        }
        Ok(rows as u64)
    }

    fn write_on_all_cores<E: From<WriteError> + Send>(
        &mut self,
        batches: impl Iterator<Item = Result<RecordBatch, E>> + Send,
    ) -> Result<(), E> {
        let pending = Mutex::new(batches.flat_map(slices).fuse());
        // Texts are used again, since fresh memory costs as much as filling it.
        let spare = Mutex::new(Vec::new());
        thread::scope(|scope| {
            let (queue, places) = mpsc::sync_channel(2 * *THREADS);
            for _ in 0..*THREADS {
                let mut own =
                    Writer::new(Vec::new(), self.format, self.shape, &Schema::new(self.fields.clone()))?;
                own.text.clear();
                let (queue, pending, spare) = (queue.clone(), &pending, &spare);
                let next = move || {
                    let (mut pending, (place, filled)) = (pending.lock(), mpsc::channel());
                    pending.next().filter(|_| queue.send(filled).is_ok()).map(|slice| (slice, place))
                };
                let work = move || {
                    while let Some((slice, place)) = next() {
                        let outcome = slice.and_then(|slice| Ok(own.write(&slice)?));
                        let text = std::mem::replace(own.get_mut(), spare.lock().pop().unwrap_or_default());
                        drop(place.send(outcome.map(|()| text)));
                    }
                };
                thread::Builder::new()
                    .name("format".into())
                    .spawn_scoped(scope, work)
                    .map_err(WriteError::Io)?;
            }
            drop(queue);
            // A place stays empty only if its worker has panicked, which the scope passes on.
            for text in places.into_iter().map_while(|place| place.recv().ok()) {
                let mut text = text?;
                send(&mut self.text, &mut self.destination)?;
                send(&mut text, &mut self.destination)?;
                spare.lock().push(text);
            }
            Ok(())
        })
    }
}

fn slices<E>(batch: Result<RecordBatch, E>) -> Vec<Result<RecordBatch, E>> {
    let batch = match batch {
        Ok(batch) => batch,
        failure => return vec![failure],
    };
    let slice = |start| Ok(batch.slice(start, SLICE_ROWS.min(batch.num_rows() - start)));
    (0..batch.num_rows()).step_by(SLICE_ROWS).map(slice).collect()
}
