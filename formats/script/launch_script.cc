namespace ballast::formats {}
