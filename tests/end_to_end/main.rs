//! The program as users meet it: its command line, its database, its server and, in Chromium, its pages.

mod backfill;
mod backup;
mod browser;
mod collector;
mod command_line;
mod database;
mod dropped_files;
mod efficiency;
mod faults;
mod findings;
mod ingest;
mod kubernetes;
mod links;
mod live_cluster;
mod month_end;
mod node_collector;
mod office;
mod pages;
mod planning;
mod postgres;
mod program;
mod routes;
mod scripted_cluster;
mod server;
mod several_servers;
mod sign_in;
