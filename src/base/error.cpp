// The public exceptions.
#include "millpond/error.hpp"

#include "base/text.hpp"
#include "millpond/alignment.hpp"

namespace millpond {

Error::Error(ErrorCode code, const std::string& message, int driver_status)
    : std::runtime_error{message}, code_{code}, driver_status_{driver_status} {}

OutOfMemory::OutOfMemory(const std::string& message) : Error{ErrorCode::out_of_memory, message} {}

void Alignment::reject(std::size_t bytes) {
  detail::fail(ErrorCode::invalid_value, "alignment {} is not a power of two up to 256 MiB", bytes);
}

}  // namespace millpond
