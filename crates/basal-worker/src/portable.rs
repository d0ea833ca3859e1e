//! Stands in for the C library wherever QuickJS would get an answer that depends on the machine.
//!
//! The linker prefers these definitions to the system's, in any program that links this crate.
//! That reaches what no JavaScript wrapper can, such as the `**` operator.
#![allow(unsafe_code)]

/// glibc picks its routines by CPU, and they differ in the last bit. These use only IEEE arithmetic.
macro_rules! software_math {
    ($($name:ident($($argument:ident),+))+) => {$(
        // SAFETY: it has the signature and the meaning of the C function that it replaces.
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: f64),+) -> f64 {
            libm::$name($($argument),+)
        }

        // SAFETY: on Windows, C code calls it through a pointer of this name and type.
        #[cfg(windows)]
        const _: () = {
            #[unsafe(export_name = concat!("__imp_", stringify!($name)))]
            static POINTER: extern "C" fn($($argument: f64),+) -> f64 = $name;
        };
    )+};
}

software_math! {
    acos(x) acosh(x) asin(x) asinh(x) atan(x) atan2(y, x) atanh(x) cbrt(x) cos(x) cosh(x) exp(x)
    expm1(x) hypot(x, y) log(x) log10(x) log1p(x) log2(x) pow(x, y) sin(x) sinh(x) tan(x) tanh(x)
}

/// Local time is UTC, and finding that out opens no file.
///
/// # Safety
/// As in C, `seconds` must be readable and `fields` writable.
#[cfg(unix)]
#[unsafe(no_mangle)]
unsafe extern "C" fn localtime_r(
    seconds: *const libc::time_t,
    fields: *mut libc::tm,
) -> *mut libc::tm {
    // SAFETY: by the caller's promise; all zeroes is a valid `tm`, with the offset of UTC.
    let (seconds, fields) = unsafe {
        fields.write_bytes(0, 1);
        (*seconds, &mut *fields)
    };
    // QuickJS reads the offset even after a failure, which is why it is cleared first.
    let Ok(instant) = jiff::Timestamp::from_second(seconds) else { return std::ptr::null_mut() };
    let time = jiff::tz::Offset::UTC.to_datetime(instant);
    fields.tm_year = i32::from(time.year()) - 1900;
    fields.tm_mon = i32::from(time.month()) - 1;
    fields.tm_mday = time.day().into();
    fields.tm_yday = i32::from(time.day_of_year()) - 1;
    fields.tm_wday = time.weekday().to_sunday_zero_offset().into();
    fields.tm_hour = time.hour().into();
    fields.tm_min = time.minute().into();
    fields.tm_sec = time.second().into();
    fields
}

/// Local time is UTC: QuickJS takes the answer that there is no zone for an offset of zero.
// SAFETY: C code calls it through a pointer of this name, with one pointer that need not be read.
#[cfg(windows)]
#[unsafe(export_name = "__imp_GetTimeZoneInformation")]
static TIME_ZONE: extern "system" fn(*mut std::ffi::c_void) -> u32 = {
    extern "system" fn no_zone(_: *mut std::ffi::c_void) -> u32 {
        u32::MAX
    }
    no_zone
};
