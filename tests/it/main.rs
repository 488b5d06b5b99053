//! Drives the real binary against real PostgreSQL and Redis. Only the OPCOs are simulated.

pub mod support;

mod base_url;
mod cli;
mod contract_year;
mod delivery;
mod dialects;
mod dpop;
mod erasure;
mod events;
mod faults;
mod intake;
mod lane_script;
mod lane_views;
mod limits;
mod observability;
mod opco_status;
mod operations;
mod paperwork;
mod passing;
mod reads;
mod receipts;
mod recovery;
mod register;
mod rest_input;
mod retry;
mod sealing;
mod simulator;
mod stream;
mod upgrade;
