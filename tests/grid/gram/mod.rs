//! The GRAM front door: with a client of our own, and with the Globus commands beside real GRAM5.

mod client;
mod door;
mod listener;
mod stock_clients;
