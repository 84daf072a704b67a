//! The binary on a terminal, with a person at the keyboard.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::{World, eventually};

/// A terminal of 30 rows and 100 columns. Its program is killed when this is dropped.
pub struct Terminal {
    keyboard: File,
    /// What has been shown, and not yet expected.
    screen: Arc<Mutex<String>>,
    program: Child,
}

impl Terminal {
    /// Runs the binary with these arguments, through the program `before` if there is one.
    pub fn run(world: &World, before: &[&str], arguments: &[&str]) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(openpt(flags).unwrap());
        unlockpt(&keyboard).unwrap();
        resize(&keyboard, 30, 100);
        let end = || ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        let mut command = world.program("setsid");
        command.args(["--ctty", "--wait"]).args(before).arg(&world.binary).args(arguments);
        let program = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();

        let screen = Arc::new(Mutex::new(String::new()));
        let (shown, mut reader) = (screen.clone(), keyboard.try_clone().unwrap());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = reader.read(&mut bytes) {
                shown.lock().unwrap().push_str(&String::from_utf8_lossy(&bytes[..count]));
            }
        });
        Self { keyboard, screen, program }
    }

    /// Gives it another size.
    pub fn resize(&self, rows: u16, columns: u16) {
        resize(&self.keyboard, rows, columns);
    }

    /// Types.
    pub fn press(&self, keys: &str) {
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
    }

    /// Types, and waits until `wanted` is shown. Gives all that was shown up to there.
    #[track_caller]
    pub fn expect(&self, keys: &str, wanted: &str) -> String {
        self.press(keys);
        eventually(wanted, || self.take(wanted))
    }

    /// Types one key, in place of the one before, until it is echoed. A prompt drops early keys.
    #[track_caller]
    pub fn press_until_echoed(&self, key: &str) -> String {
        eventually("the echo", || {
            self.take(key).or_else(|| {
                self.press(&format!("\x7f{key}"));
                None
            })
        })
    }

    /// Waits for the program's end.
    pub fn status(&mut self) -> Option<i32> {
        eventually("the program to end", || self.program.try_wait().unwrap()).code()
    }

    fn take(&self, wanted: &str) -> Option<String> {
        let mut screen = self.screen.lock().unwrap();
        let end = screen.find(wanted)? + wanted.len();
        Some(screen.drain(..end).collect())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the screen ends: {:?}", self.screen.lock());
        }
        let _ = self.program.kill();
        let _ = self.program.wait();
    }
}

fn resize(keyboard: &File, ws_row: u16, ws_col: u16) {
    tcsetwinsize(keyboard, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}
