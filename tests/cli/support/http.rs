//! A small HTTP server on loopback, to stand before a real one and inject faults.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

/// A request or an answer.
#[derive(Debug, Clone)]
pub(crate) struct Message {
    /// `GET /v2/ HTTP/1.1` or `HTTP/1.1 200 OK`.
    pub(crate) line: String,
    headers: Vec<(String, String)>,
    /// One that is shorter than `Content-Length` breaks off.
    pub(crate) body: Vec<u8>,
}

impl Message {
    pub(crate) fn answer(status: u16, body: impl Into<Vec<u8>>) -> Self {
        let (line, body) = (format!("HTTP/1.1 {status} Status"), body.into());
        let length = body.len().to_string();
        Self { line, headers: Vec::new(), body }.with("content-length", &length)
    }

    /// Whether the request has this method, and `part` in its path.
    pub(crate) fn is(&self, method: &str, part: &str) -> bool {
        self.line.starts_with(method) && self.target().contains(part)
    }

    pub(crate) fn target(&self) -> &str {
        self.line.split(' ').nth(1).unwrap()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.retain(|(known, _)| known != name);
        self.headers.push((name.into(), value.into()));
        self
    }

    pub(crate) fn cut_to(mut self, size: usize) -> Self {
        self.body.truncate(size);
        self
    }

    /// Passes this request on to `address`, and gives the answer.
    pub(crate) fn forward(&self, address: &str) -> Self {
        let mut stream = TcpStream::connect(address).unwrap();
        // HTTP/1.0 rules out chunked answers.
        let request = Self { line: self.line.replace("HTTP/1.1", "HTTP/1.0"), ..self.clone() };
        // A server may refuse before it has read all.
        let _ = request.write_to(&mut stream);
        if self.length().is_some_and(|length| length > self.body.len() as u64) {
            stream.shutdown(Shutdown::Write).unwrap();
        }
        Self::read(&mut BufReader::new(stream), u64::MAX).unwrap_or(Self::answer(502, ""))
    }

    fn length(&self) -> Option<u64> {
        self.header("content-length")?.parse().ok()
    }

    fn read(stream: &mut impl BufRead, unannounced: u64) -> Option<Self> {
        let mut head = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let line = head.next()?;
        let pair = |line: String| line.split_once(": ").map(|(k, v)| (k.to_lowercase(), v.into()));
        let mut message = Self { line, headers: head.filter_map(pair).collect(), body: Vec::new() };
        stream.take(message.length().unwrap_or(unannounced)).read_to_end(&mut message.body).ok()?;
        Some(message)
    }

    fn write_to(self, stream: &mut TcpStream) -> io::Result<()> {
        let Self { line, headers, body } = self.with("connection", "close");
        let headers: String = headers.iter().map(|(k, v)| format!("{k}: {v}\r\n")).collect();
        stream.write_all(format!("{line}\r\n{headers}\r\n").as_bytes())?;
        stream.write_all(&body)
    }
}

pub(crate) struct Server {
    pub(crate) address: String,
    seen: Arc<Mutex<Vec<Message>>>,
    stopped: Arc<AtomicBool>,
}

impl Server {
    /// Answers by `handle`. A `CONNECT` to loopback that it answers with 200 becomes a tunnel.
    pub(crate) fn start(handle: impl Fn(&Message) -> Message + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let server = Self { address, seen: Arc::default(), stopped: Arc::default() };
        let (seen, stopped, handle) =
            (server.seen.clone(), server.stopped.clone(), Arc::new(handle));
        thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !stopped.load(Ordering::SeqCst)) {
                let (seen, handle) = (seen.clone(), handle.clone());
                thread::spawn(move || serve(stream?, &seen, &*handle));
            }
        });
        server
    }

    /// The requests so far that have this method, and `part` in their path.
    pub(crate) fn seen(&self, method: &str, part: &str) -> Vec<Message> {
        self.seen.lock().unwrap().iter().filter(|seen| seen.is(method, part)).cloned().collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(&self.address);
    }
}

fn serve(
    mut stream: TcpStream,
    seen: &Mutex<Vec<Message>>,
    handle: &dyn Fn(&Message) -> Message,
) -> io::Result<()> {
    let mut reader = BufReader::new(stream.try_clone()?);
    let speaks_tls = reader.fill_buf()?.first() == Some(&0x16);
    let Some(request) = (!speaks_tls).then(|| Message::read(&mut reader, 0)).flatten() else {
        return Message::answer(400, "").write_to(&mut stream);
    };
    seen.lock().unwrap().push(request.clone());
    let answer = handle(&request);
    let tunnel = request.is("CONNECT", "127.0.0.1:") && answer.target() == "200";
    answer.write_to(&mut stream)?;
    if tunnel {
        let mut far = TcpStream::connect(request.target())?;
        let mut back = far.try_clone()?;
        thread::spawn(move || io::copy(&mut back, &mut stream));
        io::copy(&mut reader, &mut far)?;
        far.shutdown(Shutdown::Both)?;
    }
    Ok(())
}
