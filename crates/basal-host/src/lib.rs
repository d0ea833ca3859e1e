//! Host adapters: files, git and the network.
