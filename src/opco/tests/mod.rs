mod bodies;
mod matching;
mod paging;
mod replies;
mod settings;
