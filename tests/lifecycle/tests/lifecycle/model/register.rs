//! A value that calls write while others read it. Calls overlap, and one that fails may still have
//! had its effect, so a read has several right answers.

/// A position in the order in which calls began and ended.
pub type Tick = usize;

#[derive(Debug)]
pub struct Register<T>(Vec<Write<T>>);

#[derive(Debug)]
struct Write<T> {
    /// It wrote one of these.
    values: Vec<T>,
    began: Tick,
    /// From when it can have no more effect.
    ended: Option<Tick>,
    is_acknowledged: bool,
}

impl<T: Clone> Register<T> {
    /// It holds one of these.
    pub fn new(values: Vec<T>) -> Self {
        Self(vec![Write { values, began: 0, ended: Some(1), is_acknowledged: true }])
    }

    pub fn begin(&mut self, began: Tick, values: Vec<T>) {
        self.0.push(Write { values, began, ended: None, is_acknowledged: false });
    }

    pub fn acknowledge(&mut self, began: Tick, now: Tick) {
        let write = self.0.iter_mut().find(|write| write.began == began).unwrap();
        (write.ended, write.is_acknowledged) = (Some(now), true);
    }

    /// The daemon has died, so no write that was not answered can still happen.
    pub fn end_all(&mut self, now: Tick) {
        self.0.iter_mut().for_each(|write| write.ended = write.ended.or(Some(now)));
    }

    /// Each value that it may have held between `start` and now.
    pub fn since(&self, start: Tick) -> Vec<T> {
        let is_done =
            |it: &&Write<T>| it.is_acknowledged && it.ended.is_some_and(|end| end < start);
        let replaced_at = self.0.iter().filter(is_done).map(|write| write.began).max();
        let may_stand = |write: &&Write<T>| write.ended.is_none() || write.ended > replaced_at;
        self.0.iter().filter(may_stand).flat_map(|write| write.values.clone()).collect()
    }
}

#[test]
fn a_value_is_ruled_out_only_by_a_later_write_that_was_acknowledged_before_the_read() {
    let mut register = Register::new(vec!['a']);
    register.begin(2, vec!['b']);
    register.begin(3, vec!['c']);
    register.acknowledge(3, 4);
    assert_eq!((register.since(3), register.since(5)), (vec!['a', 'b', 'c'], vec!['b', 'c']));
    register.end_all(6);
    register.begin(7, vec!['d']);
    register.acknowledge(7, 8);
    assert_eq!(register.since(9), ['d']);
}
