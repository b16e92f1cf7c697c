//! std's shorthands for keys that hold a `Cell` or a `RefCell`.

use std::cell::{Cell, RefCell};

use super::LocalKey;

impl<T: 'static> LocalKey<Cell<T>> {
    /// Returns a copy of the value.
    ///
    /// ```
    /// # use std::cell::Cell;
    /// dunlin::thread_local!(static LEVEL: Cell<u8> = Cell::new(1));
    ///
    /// assert_eq!(LEVEL.get(), 1);
    /// ```
    #[inline]
    pub fn get(&'static self) -> T
    where
        T: Copy,
    {
        self.with(Cell::get)
    }

    /// Sets the value, without running the initialiser.
    ///
    /// ```
    /// # use std::cell::Cell;
    /// dunlin::thread_local!(static LEVEL: Cell<u8> = Cell::new(1));
    ///
    /// LEVEL.set(2);
    /// assert_eq!(LEVEL.get(), 2);
    /// ```
    #[inline]
    pub fn set(&'static self, value: T) {
        #[cfg(dunlin_loom)]
        drop(self.replace(value));
        #[cfg(not(dunlin_loom))]
        super::stack::pinned(|| self.plain.set(value));
    }

    /// Takes the value, and leaves the default.
    ///
    /// ```
    /// # use std::cell::Cell;
    /// dunlin::thread_local!(static LEVEL: Cell<u8> = Cell::new(1));
    ///
    /// assert_eq!((LEVEL.take(), LEVEL.get()), (1, 0));
    /// ```
    #[inline]
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(Cell::take)
    }

    /// Sets the value, and returns the old one.
    ///
    /// ```
    /// # use std::cell::Cell;
    /// dunlin::thread_local!(static LEVEL: Cell<u8> = Cell::new(1));
    ///
    /// assert_eq!((LEVEL.replace(2), LEVEL.get()), (1, 2));
    /// ```
    #[inline]
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }

    /// Replaces the value with what `f` makes of it.
    ///
    /// ```
    /// # use std::cell::Cell;
    /// dunlin::thread_local!(static LEVEL: Cell<u8> = Cell::new(1));
    ///
    /// LEVEL.update(|level| level + 1);
    /// assert_eq!(LEVEL.get(), 2);
    /// ```
    #[inline]
    pub fn update(&'static self, f: impl FnOnce(T) -> T)
    where
        T: Copy,
    {
        self.with(|cell| cell.update(f));
    }
}

impl<T: 'static> LocalKey<RefCell<T>> {
    /// Calls `f` with a shared borrow of the value.
    ///
    /// # Panics
    ///
    /// If the value is mutably borrowed.
    ///
    /// ```
    /// # use std::cell::RefCell;
    /// dunlin::thread_local!(static SEEN: RefCell<Vec<u8>> = RefCell::new(vec![1]));
    ///
    /// assert_eq!(SEEN.with_borrow(Vec::len), 1);
    /// ```
    #[inline]
    pub fn with_borrow<F, R>(&'static self, f: F) -> R
    where
        F: FnOnce(&T) -> R,
    {
        self.with(|cell| f(&cell.borrow()))
    }

    /// Calls `f` with a mutable borrow of the value.
    ///
    /// # Panics
    ///
    /// If the value is borrowed.
    ///
    /// ```
    /// # use std::cell::RefCell;
    /// dunlin::thread_local!(static SEEN: RefCell<Vec<u8>> = RefCell::new(vec![1]));
    ///
    /// assert_eq!(SEEN.with_borrow_mut(Vec::pop), Some(1));
    /// ```
    #[inline]
    pub fn with_borrow_mut<F, R>(&'static self, f: F) -> R
    where
        F: FnOnce(&mut T) -> R,
    {
        self.with(|cell| f(&mut cell.borrow_mut()))
    }

    /// Sets the value, without running the initialiser.
    ///
    /// # Panics
    ///
    /// If the value is borrowed.
    ///
    /// ```
    /// # use std::cell::RefCell;
    /// dunlin::thread_local!(static SEEN: RefCell<Vec<u8>> = RefCell::new(vec![1]));
    ///
    /// SEEN.set(vec![2]);
    /// assert_eq!(SEEN.take(), [2]);
    /// ```
    #[inline]
    pub fn set(&'static self, value: T) {
        #[cfg(dunlin_loom)]
        drop(self.replace(value));
        #[cfg(not(dunlin_loom))]
        super::stack::pinned(|| self.plain.set(value));
    }

    /// Takes the value, and leaves the default.
    ///
    /// # Panics
    ///
    /// If the value is borrowed.
    ///
    /// ```
    /// # use std::cell::RefCell;
    /// dunlin::thread_local!(static SEEN: RefCell<Vec<u8>> = RefCell::new(vec![1]));
    ///
    /// assert_eq!((SEEN.take(), SEEN.take()), (vec![1], vec![]));
    /// ```
    #[inline]
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(RefCell::take)
    }

    /// Sets the value, and returns the old one.
    ///
    /// # Panics
    ///
    /// If the value is borrowed.
    ///
    /// ```
    /// # use std::cell::RefCell;
    /// dunlin::thread_local!(static SEEN: RefCell<Vec<u8>> = RefCell::new(vec![1]));
    ///
    /// assert_eq!(SEEN.replace(vec![2]), [1]);
    /// ```
    #[inline]
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}
