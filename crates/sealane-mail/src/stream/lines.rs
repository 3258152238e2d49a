/// Turns each bare LF into CRLF, wherever the pieces are cut.
#[derive(Default)]
pub(crate) struct Crlf {
    after_cr: bool,
}

impl Crlf {
    pub fn convert(&mut self, input: &[u8], output: &mut Vec<u8>) {
        let mut start = 0;
        for at in memchr::memchr_iter(b'\n', input) {
            if !at.checked_sub(1).map_or(self.after_cr, |before| input[before] == b'\r') {
                output.extend_from_slice(&input[start..at]);
                output.push(b'\r');
                start = at;
            }
        }
        output.extend_from_slice(&input[start..]);
        self.after_cr = input.last().map_or(self.after_cr, |last| *last == b'\r');
    }
}
