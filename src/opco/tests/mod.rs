mod bodies;
mod replies;
mod settings;
