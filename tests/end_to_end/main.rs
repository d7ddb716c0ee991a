//! The program as users meet it: its command line, its database, its server and, in Chromium, its pages.

mod browser;
mod command_line;
mod database;
mod dropped_files;
mod pages;
mod planning;
mod program;
mod server;
