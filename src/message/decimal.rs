//! The value of a `Number` attribute, which may have more digits than any float.

const MAX_DIGITS: usize = 38;

/// A parsed decimal number. Equality compares values, not text.
#[derive(Default)]
pub(super) struct Decimal<'a> {
    is_negative: bool,
    /// The text from the first nonzero digit to the last, including any decimal point.
    significant: &'a str,
    /// The power of ten of the first significant digit.
    magnitude: i64,
}

impl<'a> Decimal<'a> {
    /// Returns whether `text` is only digits, and few enough for [`parse`](Self::parse) to succeed.
    #[inline]
    pub(super) fn is_integer(text: &str) -> bool {
        text.bytes().all(|digit| digit.is_ascii_digit()) && (1..=MAX_DIGITS).contains(&text.len())
    }

    /// Returns `Some` if `text` is zero, or has up to 38 significant digits and a magnitude from
    /// 1e-128 to 1e126.
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let exponent: i32 = exponent.parse().ok()?;
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let Some(leading_zeros) = digits().position(|digit| digit != b'0') else {
            return Some(Self::default());
        };
        let significant = mantissa.trim_matches(['0', '.']);
        let magnitude = i64::from(exponent) + whole.len() as i64 - leading_zeros as i64 - 1;
        let in_range = (-128..126).contains(&magnitude) || (magnitude == 126 && significant == "1");
        let number = Self { is_negative: text.starts_with('-'), significant, magnitude };
        (in_range && number.digits().count() <= MAX_DIGITS).then_some(number)
    }

    fn digits(&self) -> impl Iterator<Item = u8> {
        self.significant.bytes().filter(u8::is_ascii_digit)
    }
}

impl PartialEq for Decimal<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.is_negative, self.magnitude) == (other.is_negative, other.magnitude)
            && self.digits().eq(other.digits())
    }
}
