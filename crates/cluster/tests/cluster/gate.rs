//! Stands between an executor and its scheduler, to hold a job at a known point.
//!
//! An executor's first connection is for joining and for heartbeats. It opens a second to report the tasks that it
//! has done, with one call for each, and that is the one which the gate closes.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result};

use crate::rig::TIMEOUT;

/// What a client of HTTP/2 says before its first frame.
const PREFACE_BYTES: u64 = 24;
/// The type of the frame that begins a call.
const HEADERS: u8 = 1;

pub struct Gate {
    pub address: String,
    closed: mpsc::Receiver<()>,
}

impl Gate {
    /// Lets so many `reports` through to `scheduler`.
    pub fn open(scheduler: &str, reports: usize) -> Result<Self> {
        let (listener, scheduler) = (TcpListener::bind("127.0.0.1:0")?, scheduler.to_owned());
        let (address, (sender, closed)) = (listener.local_addr()?.to_string(), mpsc::channel());
        thread::spawn(move || {
            // One that only looks whether the scheduler listens says nothing.
            let mut calls =
                listener.incoming().flatten().filter(|it| it.peek(&mut [0]).is_ok_and(|read| read > 0));
            let mut next = || {
                let (executor, scheduler) =
                    (calls.next().ok_or(io::ErrorKind::NotConnected)?, TcpStream::connect(&scheduler)?);
                [&executor, &scheduler].into_iter().try_for_each(|it| it.set_nodelay(true))?;
                copy(scheduler.try_clone()?, executor.try_clone()?);
                io::Result::Ok((executor, scheduler))
            };
            next().map(|(executor, scheduler)| copy(executor, scheduler))?;
            let (executor, scheduler) = next()?;
            pass_calls(&executor, &scheduler, reports)?;
            sender.send(()).map_err(io::Error::other)?;
            io::copy(&mut &executor, &mut io::sink())
        });
        Ok(Self { address, closed })
    }

    /// Waits until a report is held back.
    pub fn wait(&self) -> Result<()> {
        self.closed.recv_timeout(TIMEOUT).context("the executor did too few tasks")
    }
}

fn copy(mut from: TcpStream, mut to: TcpStream) {
    thread::spawn(move || drop((io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both))));
}

/// Copies frames until one would begin a call beyond so many.
fn pass_calls(mut from: &TcpStream, mut to: &TcpStream, mut calls: usize) -> io::Result<()> {
    io::copy(&mut from.take(PREFACE_BYTES), &mut to)?;
    loop {
        let mut head = [0; 9];
        from.read_exact(&mut head)?;
        if head[3] == HEADERS {
            let Some(left) = calls.checked_sub(1) else { return Ok(()) };
            calls = left;
        }
        to.write_all(&head)?;
        io::copy(&mut from.take(u32::from_be_bytes([0, head[0], head[1], head[2]]).into()), &mut to)?;
    }
}
