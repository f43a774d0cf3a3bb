#pragma once

#include <openssl/pem.h>

#include <memory>
#include <string_view>

namespace ballast {

// Reads the objects of a PEM text in order. The text must outlive the reader. Only this folder
// links OpenSSL, so no other may include this header.
class PemReader {
 public:
  explicit PemReader(std::string_view text)
      : input_(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free) {}

  // Both return null if the rest of the text holds no such object.
  std::unique_ptr<X509, decltype(&X509_free)> NextCertificate() {
    return {PEM_read_bio_X509(input_.get(), nullptr, NoPassphrase, nullptr), X509_free};
  }
  std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> NextPrivateKey() {
    return {PEM_read_bio_PrivateKey(input_.get(), nullptr, NoPassphrase, nullptr), EVP_PKEY_free};
  }

 private:
  // Without this callback, an encrypted key would make OpenSSL prompt on the terminal.
  static int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*context*/) {
    return -1;
  }

  std::unique_ptr<BIO, decltype(&BIO_free)> input_;
};

}  // namespace ballast
